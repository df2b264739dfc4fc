"""Unpack compressed rows, in loops that Numba compiles.

Compiled code does not check its indexes, so each command is measured against both buffers before
a byte is moved. Importing this module takes a third of a second and 100 MB: only a compressed
file should.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from hvti_assets.arrays import Bytes, Mask
from hvti_assets.sources.sas.cells import Counts

_Loop = TypeVar("_Loop", bound=Callable[..., Any])

_SHORT = 16
"""A short stretch is written at this fixed size, for speed. What follows overwrites the excess."""

_COPY, _REPEAT_NEXT = -1, -2
# An RLE command is the high half of a byte, and the low half adds to its length. In a long one
# the low half counts 256s, and the next byte the rest. Command 3 is not known.
_RLE_COMMANDS = {  # The least length; whether it is long; what it does, or the byte it repeats.
    0x0: (64, True, _COPY),
    0x1: (64 + 4096, True, _COPY),
    0x2: (96, False, _COPY),
    0x4: (18, True, _REPEAT_NEXT),
    0x5: (17, True, ord("@")),
    0x6: (17, True, ord(" ")),
    0x7: (17, True, 0),
    0x8: (1, False, _COPY),
    0x9: (17, False, _COPY),
    0xA: (33, False, _COPY),
    0xB: (49, False, _COPY),
    0xC: (3, False, _REPEAT_NEXT),
    0xD: (2, False, ord("@")),
    0xE: (2, False, ord(" ")),
    0xF: (2, False, 0),
}
_RLE = np.array([_RLE_COMMANDS.get(command, (0, 0, 0)) for command in range(16)], np.int64)


def _compiled(loop: _Loop) -> _Loop:
    signature = "b1(u1[::1], Tuple((i8[::1], i8[::1], b1[::1])), i8[::1], b1, u1[::1])"
    try:
        return cast(_Loop, njit(signature, nogil=True, cache=True)(loop))
    except Exception:  # A cache that is read-only, full or damaged costs a second, and no more.
        return cast(_Loop, njit(signature, nogil=True)(loop))


def _inlined(loop: _Loop) -> _Loop:
    return cast(_Loop, njit(loop, forceinline=True))


@_inlined
def _copy(source: Bytes, at: int, out: Bytes, to: int, size: int) -> None:
    # An unsigned index spares Numba's test for a negative one.
    if size <= _SHORT and to + _SHORT <= len(out) and at + _SHORT <= len(source):
        for step in range(_SHORT):
            out[np.uint64(to + step)] = source[np.uint64(at + step)]
    else:
        for step in range(size):
            out[np.uint64(to + step)] = source[np.uint64(at + step)]


@_inlined
def _repeat(byte: int, out: Bytes, to: int, size: int) -> None:
    if size <= _SHORT and to + _SHORT <= len(out):
        for step in range(_SHORT):
            out[np.uint64(to + step)] = byte
    else:
        for step in range(size):
            out[np.uint64(to + step)] = byte


@_inlined
def _rle(data: Bytes, at: int, end: int, out: Bytes, to: int, full: int) -> bool:
    """Unpack a row of COMPRESS=CHAR: stretches to copy, and runs of one byte."""
    while at < end:
        command, size = divmod(data[at], 16)
        least, is_long, action = _RLE[command, 0], _RLE[command, 1], _RLE[command, 2]
        after = at + 1 + is_long + (action == _REPEAT_NEXT)
        if not least or after > end:
            return False
        size = least + (size * 256 + data[at + 1] if is_long else size)
        at = after + (size if action == _COPY else 0)
        if at > end or to + size > full:
            return False
        if action == _COPY:
            _copy(data, after, out, to, size)
        else:
            _repeat(data[after - 1] if action == _REPEAT_NEXT else action, out, to, size)
        to += size
    return to == full


@_inlined
def _rdc(data: Bytes, at: int, end: int, out: Bytes, to: int, full: int) -> bool:
    """Unpack a row of COMPRESS=BINARY: single bytes, runs, and repeats of the row's earlier bytes.

    Two bytes of flags, highest bit first, say which of the next 16 items are commands.
    """
    first, flags, left = to, 0, 0
    while at < end:
        if not left:
            if at + 2 > end:
                return False
            flags, left, at = data[at] * 256 + data[at + 1], 16, at + 2
            continue
        left -= 1
        if not flags >> left & 1:
            if to == full:
                return False
            out[np.uint64(to)] = data[np.uint64(at)]
            at, to = at + 1, to + 1
            continue
        command, low = divmod(data[at], 16)
        after = at + (3 if 1 <= command <= 2 else 2)
        if after > end:
            return False
        number, last = low + 16 * data[at + 1], data[after - 1]
        if command < 2:
            size = 19 + number if command else 3 + low
            if to + size > full:
                return False
            _repeat(last, out, to, size)
        else:
            size, back = 16 + last if command == 2 else command, 3 + number
            # A repeat that overlaps itself is refused by pyreadstat, so it is here too.
            if to + size > full or not size <= back <= to - first:
                return False
            _copy(out, to - back, out, to, size)
        at, to = after, to + size
    return to == full


@_compiled
def unpack_rows(
    data: Bytes,
    pointers: tuple[Counts, Counts, Mask],
    rows: Counts,
    is_rdc: bool,
    out: Bytes,
) -> bool:
    """Fill `out` with the rows that some pointers lead to. Return whether each fits exactly."""
    starts, lengths, is_compressed = pointers
    width = len(out) // len(rows)
    for index, row in enumerate(rows):
        at, end, to = starts[row], starts[row] + lengths[row], index * width
        if not 0 <= at < end <= len(data):
            return False
        if not is_compressed[row]:
            if end - at != width:
                return False
            _copy(data, at, out, to, width)
        elif is_rdc:
            if not _rdc(data, at, end, out, to, to + width):
                return False
        elif not _rle(data, at, end, out, to, to + width):
            return False
    return True
