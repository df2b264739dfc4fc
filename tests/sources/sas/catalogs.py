"""Write format catalogs, for the layouts and entries that no public file has."""

import struct
import sys

PAGE = 4096
LOW, HIGH, START_EXCLUDED, END_EXCLUDED = 1, 2, 4, 8
NESTED = object()
LAYOUTS = {  # Word, padding, header size, then where kind, counts, fuzz, OTHER and options lie.
    "unpadded": (4, 0, 106, 26, 38, 46, 62, 94),
    "padded": (4, 4, 126, 30, 42, 54, 70, 110),
    "64-bit": (8, 4, 158, 30, 46, 62, 78, 134),
}


def value_format(*entries, other=None, fuzz=1e-12, kind=None, options=0):
    """Each entry is (code, label), (start, end, label) or (start, end, flags, label)."""
    whole = [
        (entry[0], entry[min(1, len(entry) - 2)], entry[2] if len(entry) == 4 else 0, entry[-1])
        for entry in entries
    ]
    return whole, other, fuzz, kind, options


def _number(value, flags):
    if isinstance(value, str):
        return b"\0\0" + value[-1].encode() + b"\xff" * 5
    if value is None:
        value = -sys.float_info.max if flags == LOW else sys.float_info.max
    bits = int.from_bytes(struct.pack(">d", value))
    return (bits ^ (2**64 - 1 if value < 0 else 2**63)).to_bytes(8)


def _record(tag, body):
    return struct.pack("<HHH", tag, len(body), 0) + body


def _entry(start, end, flags, place, is_text, padding):
    length = 0
    if not is_text:
        shape, values = 1, (_number(start, LOW) + _number(end, HIGH)) * 2
    elif start != end:
        shape, values = 11, (start or b"").ljust(16) + (end or b"\xff").ljust(16)
    elif len(start) > 16:
        shape, length, values = 3, len(start), b"\0" + start
    else:
        shape, values = 10, start.ljust(16)
    gap = bytes(padding)
    head = struct.pack("<BBH", shape, flags, length)
    return _record(4, head + gap + struct.pack("<I", place) + gap + values)


def _label(text):
    if text is NESTED:
        return _record(5, b"\x09\0\x08\0" + b"BEST".ljust(36))
    data = text if isinstance(text, bytes) else text.encode()
    return _record(5, struct.pack("<BBH", 6, 0, len(data)) + data + b"\0")


def _format(name, definition, layout):
    word, padding, size, kind_at, counts_at, fuzz_at, other_at, options_at = layout
    entries, other, fuzz, kind, options = definition
    is_text, code = name.startswith("$"), "<Q" if word == 8 else "<I"
    labels = list(dict.fromkeys([entry[-1] for entry in entries] + ([other] if other else [])))
    header = bytearray(_record(3, bytes(size - 6)))
    struct.pack_into("<H", header, kind_at, kind or (11 if is_text else 1))
    struct.pack_into(code + code[1], header, counts_at, len(entries), len(labels))
    struct.pack_into("<d", header, fuzz_at, fuzz)
    struct.pack_into(code, header, other_at, labels.index(other) + 1 if other else 0)
    struct.pack_into("<H", header, options_at, options)
    stored = [_entry(*e[:3], labels.index(e[3]), is_text, padding) for e in entries]
    return b"".join([header, *stored, *map(_label, labels)])


def write_catalog(path, formats, layout="64-bit"):
    """Give each chunk a page and only 100 bytes, so that every format is a chain."""
    word, padding = LAYOUTS[layout][:2]

    def place(page, offset=0):
        return page.to_bytes(word, "little") + struct.pack("<H", offset)

    directory, pages = b"", []
    for name, definition in formats.items():
        kind = b"FORMATC " if name.startswith("$") else b"FORMAT  "
        directory += kind + name.lstrip("$").encode().ljust(32, b"\0") + place(len(pages) + 2)
        pages.append(b"XLSR".ljust(word, b"\0") + place(len(pages) + 3))
        data = _format(name, definition, LAYOUTS[layout])
        for start in range(0, len(data), 100):
            chunk = data[start : start + 100]
            following = len(pages) + 3 if start + 100 < len(data) else 0
            head = place(following) + struct.pack("<H", len(chunk))
            pages.append(head.ljust(4 * word, b"\0") + chunk)
    header = bytearray(1024)
    header[12:32] = bytes.fromhex("c2ea8163b31411cfbd92080009c7318c181f1011")
    header[32], header[35] = 0x33 if word == 8 else 0x22, 0x33 if padding else 0x22
    header[37], header[70] = 1, 20
    struct.pack_into("<III", header, 196 + padding, 1024, PAGE, len(pages) + 1)
    path.write_bytes(header + b"".join(page.ljust(PAGE, b"\0") for page in [directory, *pages]))
    return path
