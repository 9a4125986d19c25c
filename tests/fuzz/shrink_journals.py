"""Drops the unused slots of the journals on standard input, which makes them small enough to seed a fuzzer."""

import struct
import sys

HEADER_SIZE = 2048
FILE_SIZE_AT = 16
SECTION_SIZE = 64
SECTION = struct.Struct("<IIQQQ")  # kind, record_size, offset, capacity, claimed


def shrink(journal: bytes) -> bytes:
    small = bytearray(journal[:HEADER_SIZE])
    for at in range(SECTION_SIZE, HEADER_SIZE, SECTION_SIZE):
        kind, size, offset, capacity, claimed = SECTION.unpack_from(journal, at)
        used = min(capacity, max(claimed, 1))
        SECTION.pack_into(small, at, kind, size, len(small), used, claimed)
        small += journal[offset : offset + used * size]
    return bytes(small)


def main() -> None:
    rest = sys.stdin.buffer.read()
    while rest:
        (size,) = struct.unpack_from("<Q", rest, FILE_SIZE_AT)
        sys.stdout.buffer.write(shrink(rest[:size]))
        rest = rest[size:]


main()
