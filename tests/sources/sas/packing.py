"""Compressed rows made of random commands, each with the bytes that it stands for.

Run as a program, this feeds damaged rows to the unpacker and prints how many it refused.
"""

import random

import numpy as np

RLE_COMMANDS = [0, 1, 2, *range(4, 16)]
RDC_COMMANDS = ["byte", *range(16)]


def letters(rng, size):
    return bytes(rng.choices(b"abcdefghijklmnopqrstuvwxyz", k=size))


def rle_command(rng, command):
    low, more, letter = rng.randrange(16), rng.randrange(256), letters(rng, 1)
    head, long = bytes([16 * command + low]), 256 * low + more
    if command < 2:
        text = letters(rng, 64 + 4096 * command + long)
        return head + bytes([more]) + text, text
    if command == 2 or 8 <= command <= 11:
        text = letters(rng, low + (96 if command == 2 else 16 * (command - 8) + 1))
        return head + text, text
    if command == 4:
        return head + bytes([more]) + letter, letter * (18 + long)
    if command == 12:
        return head + letter, letter * (3 + low)
    byte = [b"@", b" ", b"\0"][command % 8 - 5]
    return (head + bytes([more]), byte * (17 + long)) if command < 8 else (head, byte * (2 + low))


def rle_row(rng, commands):
    pairs = [rle_command(rng, command) for command in [8, *commands, 8]]
    return b"".join(pair[0] for pair in pairs), b"".join(pair[1] for pair in pairs)


def rdc_row(rng, commands):
    row = letters(rng, 300)
    items = [bytes([byte]) for byte in row]
    for command in commands:
        letter, number, extra = letters(rng, 1), rng.randrange(4096), rng.randrange(256)
        if command == "byte":
            item, text = letter, letter
        elif command == 0:
            item, text = bytes([number % 16]) + letter, letter * (3 + number % 16)
        elif command == 1:
            item, text = bytes([16 + number % 16, number // 16]) + letter, letter * (19 + number)
        else:
            size = 16 + extra if command == 2 else command
            back = rng.randint(size, min(len(row), 4098))
            item = bytes([16 * command + (back - 3) % 16, (back - 3) // 16])
            item, text = item + bytes([extra]) * (command == 2), row[-back:][:size]
        items.append(item)
        row += text
    packed = b""
    for first in range(0, len(items), 16):
        group = items[first : first + 16]
        flags = sum(0x8000 >> place for place, item in enumerate(group) if len(item) > 1)
        packed += flags.to_bytes(2, "big") + b"".join(group)
    return packed, row


def unpacked(packed, width, is_rdc):
    from hvti_assets.sources.sas.unpack import unpack_rows

    data, out = np.frombuffer(bytearray(packed), np.uint8), np.empty(width, np.uint8)
    pointers = np.array([0]), np.array([len(packed)]), np.array([True])
    return out.tobytes() if unpack_rows(data, pointers, np.array([0]), is_rdc, out) else None


if __name__ == "__main__":
    rng, refused = random.Random(3), 0
    for is_rdc, make, commands in [(False, rle_row, RLE_COMMANDS), (True, rdc_row, RDC_COMMANDS)]:
        for _ in range(300):
            packed, row = make(rng, rng.choices(commands, k=5))
            assert unpacked(packed, len(row), is_rdc) == row
            for step in range(1, 5):
                assert unpacked(packed[:-step], len(row), is_rdc) is None
                assert unpacked(packed, len(row) - step, is_rdc) is None
                assert unpacked(packed, len(row) + step, is_rdc) is None
            for _ in range(30):
                noise = rng.randbytes(rng.randrange(1, 40))
                refused += unpacked(noise, rng.randrange(1, 80), is_rdc) is None
    print(refused)
