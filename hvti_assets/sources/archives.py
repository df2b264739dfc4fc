"""Tell a fault in a compressed file's bytes from a fault of the machine."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from hvti_assets.errors import HvtiError


@contextmanager
def archive_errors(damaged: HvtiError, locked: HvtiError) -> Iterator[None]:
    """Word what reading a zip or a gz raises. `locked` is also for an unknown method of packing.

    Each decompressor has an error of its own, bzip2's is an OSError with no number, and a damaged
    directory can lead to a seek before the start or to a name that cannot be decoded.
    """
    try:
        yield
    except (HvtiError, MemoryError):
        raise
    except RuntimeError:  # NotImplementedError is one too.
        raise locked from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise damaged from None
