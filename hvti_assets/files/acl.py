"""POSIX access control lists, as Linux keeps them in a file's extended attributes."""

import errno
import os
import stat
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

READ, ENTER = stat.S_IROTH, stat.S_IXOTH

_OWN, _DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
_HEADER, _ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHERS = 1, 2, 4, 8, 16, 32
_NO_ID = 0xFFFFFFFF


@dataclass(frozen=True)
class Named:
    """The users and groups that a list names, each with whether it has a certain right."""

    users: dict[int, bool] = field(default_factory=dict)
    groups: dict[int, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.users or self.groups)


@dataclass(frozen=True)
class Rights:
    """Who has one right to a file. A user's entry decides, then any group's, and then `others`."""

    status: os.stat_result
    own_group: bool
    others: bool
    named: Named


def rights_to(path: Path, right: int = READ) -> Rights:
    status, entries = path.stat(), _entries(path, _OWN)
    # With a list, the mode's bits for the group are a mask on every entry.
    is_unmasked = bool(status.st_mode & right << 3)
    own_group = is_unmasked and bool(entries.get((_OWNING_GROUP, _NO_ID), right) & right)
    is_consulted = status.st_mode & stat.S_IRWXG  # Linux passes over a list with an empty mask.
    named = _named(entries, right if is_unmasked else 0) if is_consulted else Named()
    return Rights(status, own_group, bool(status.st_mode & right), named)


def default_readers(folder: Path) -> Named:
    """Return what a folder's default list says of reading its new files."""
    entries = _entries(folder, _DEFAULT)
    return _named(entries, READ & entries.get((_MASK, _NO_ID), READ))


def set_readers(path: Path, mode: int, named: Named) -> bool:
    """Give a file a mode and a list in one step. Say whether it worked.

    With nobody named, this takes away the list that the file has.
    """
    if not (named or _entries(path, _OWN)):
        return True
    entries = [(_OWNER, mode >> 6 & 7, _NO_ID)]
    entries += [(_USER, READ * may, user) for user, may in sorted(named.users.items())]
    entries += [(_OWNING_GROUP, mode >> 3 & 7, _NO_ID)]
    entries += [(_GROUP, READ * may, group) for group, may in sorted(named.groups.items())]
    entries += [(_MASK, READ, _NO_ID)] if named else []
    entries += [(_OTHERS, mode & 7, _NO_ID)]
    with suppress(OSError, AttributeError):  # The drive has no lists, or it is a colleague's file.
        os.setxattr(path, _OWN, _HEADER + b"".join(_ENTRY.pack(*entry) for entry in entries))
        return rights_to(path).named == named
    return False


def _entries(path: Path, attribute: str) -> dict[tuple[int, int], int]:
    if not hasattr(os, "getxattr"):
        return {}
    try:
        packed = os.getxattr(path, attribute)[len(_HEADER) :]
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL):
            return {}
        raise
    return {(tag, number): rights for tag, rights, number in _ENTRY.iter_unpack(packed)}


def _named(entries: dict[tuple[int, int], int], right: int) -> Named:
    def of(kind: int) -> dict[int, bool]:
        return {n: bool(rights & right) for (tag, n), rights in entries.items() if tag == kind}

    return Named(of(_USER), of(_GROUP))
