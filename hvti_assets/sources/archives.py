"""Tell a fault in a compressed file's bytes from a fault of the machine."""

import errno

from hvti_assets.errors import HvtiError


def is_fault_of_archive(error: Exception) -> bool:
    """Judge an error that was raised while a zip or a gz was read.

    Each decompressor has a class of its own, bzip2's is an OSError with no number, and a damaged
    directory can lead to a seek before the start or to a name that cannot be decoded.
    """
    if isinstance(error, OSError):
        return error.errno in (None, errno.EINVAL)
    return not isinstance(error, HvtiError | MemoryError)


def is_locked_or_unknown(error: Exception) -> bool:
    """Say whether `zipfile` met a password, or a method of packing that it lacks."""
    return isinstance(error, RuntimeError)  # NotImplementedError is one too.
