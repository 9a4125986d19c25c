"""Usage: make_seeds.py CORPUS LARGEST UNIT_TESTS ARCHIVE...

Seeds a fuzzer with the jobs that the reader's unit tests play out, and with recorded ones. Each is cut down to the
newest few records and the texts and frames that those refer to, and left out if it still has more than LARGEST bytes.
"""

import bz2
import hashlib
import itertools
import json
import os
import struct
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MAGIC = b"NCLGUARD"
HEADER_SIZE = 2048
FILE_SIZE_AT = 16
WRITER_AT = 24  # see dossier_fuzz.cpp
SECTION_SIZE = 64
SECTION = struct.Struct("<IIQQQ")  # kind, record_size, offset, capacity, claimed
FRAME = struct.Struct("<IIIIQ")  # kind, caller, file, function, position
WORD = struct.Struct("<I")
TEXT, FRAMES, MODULES = 2, 3, 4
FRAME_MASK = 0xFFFFFF
LONGEST_TEXT = 200
DEEPEST_STACK = 3


class Plan(NamedTuple):
    is_ring: bool = False
    most: int = 8
    texts: tuple[int, ...] = ()  # the offsets of such fields
    sites: tuple[int, ...] = ()


# By SectionKind. A section that is missing here is taken for a table of numbers.
PLANS = {
    1: Plan(texts=(72, 76, 80, 84, 88, 92, 168, 172, 176)),
    MODULES: Plan(most=2, texts=(24, 28)),
    5: Plan(True, 12, texts=(16, 20)),
    6: Plan(texts=(36, 56, 96), sites=(60,)),
    7: Plan(texts=(4,), sites=(16,)),
    8: Plan(True, 2, texts=(28,), sites=(24,)),
    9: Plan(texts=(32, 36)),
    10: Plan(texts=(128,), sites=(132,)),
    11: Plan(True, texts=(32,), sites=(36,)),
    12: Plan(True, 4, sites=(48, 52)),
    13: Plan(sites=(16, 152, 156)),
    14: Plan(most=24, texts=(8,), sites=(12,)),
    15: Plan(texts=(48,), sites=(52,)),
    16: Plan(True, sites=(80,)),
    19: Plan(True, texts=(16, 20), sites=(24,)),
    20: Plan(True, 2, texts=(48, 52, 56), sites=(60,)),
    21: Plan(True, sites=(56, 80, 96, 112, 128)),
    22: Plan(True, sites=(88,)),
    23: Plan(True, texts=(28, 36), sites=(44, 112, 116)),
    25: Plan(most=40),
    26: Plan(sites=(4, 8)),
}


class Shrinker:
    def __init__(self, journal: bytes) -> None:
        self.journal = journal
        self.texts = bytearray(WORD.size)
        self.known = {0: 0}
        self.frames: list[bytes] = []

    def section(self, kind: int) -> tuple[int, ...]:
        return SECTION.unpack_from(self.journal, SECTION_SIZE * (kind + 1))[1:]

    def text(self, reference: int) -> int:
        if reference not in self.known:
            at = self.section(TEXT)[1] + reference
            length = min(WORD.unpack_from(self.journal, at)[0], LONGEST_TEXT)
            self.known[reference] = len(self.texts)
            self.texts += WORD.pack(length) + self.journal[at + WORD.size : at + WORD.size + length]
        return self.known[reference]

    def site(self, site: int, depth: int = DEEPEST_STACK) -> int:
        size, offset, capacity, _ = self.section(FRAMES)
        number = site & FRAME_MASK
        if depth == 0 or not 0 < number <= capacity:
            return site - number
        kind, caller, file, function, position = FRAME.unpack_from(self.journal, offset + (number - 1) * size)
        frame = FRAME.pack(kind, self.site(caller, depth - 1), self.text(file), self.text(function), position)
        if frame not in self.frames:
            self.frames.append(frame)
        return site - number + self.frames.index(frame) + 1

    def records(self, kind: int) -> tuple[int, int, bytes]:
        """Returns their size, how many were claimed, and the slots."""
        size, offset, capacity, claimed = self.section(kind)
        plan = PLANS.get(kind, Plan())
        count = min(capacity, max(claimed, 1), plan.most)
        indices = sorted(range(claimed - count, claimed), key=lambda it: it % count) if plan.is_ring else range(count)
        slots = bytearray()
        for index in indices:
            at = offset + index % capacity * size
            record = bytearray(self.journal[at : at + size])
            for fields, move in (plan.texts, self.text), (plan.sites, self.site):
                for field in fields:
                    if field < size:
                        WORD.pack_into(record, field, move(WORD.unpack_from(record, field)[0]))
            slots += record
        return size, claimed, bytes(slots) if claimed or not plan.is_ring else b""

    def shrink(self, live: bool) -> bytes:
        sections = {kind: self.records(kind) for kind in range(1, 31) if kind not in (TEXT, FRAMES)}
        sections[FRAMES] = FRAME.size, len(self.frames), b"".join(self.frames)
        sections[TEXT] = 1, len(self.texts), bytes(self.texts)
        small = bytearray(self.journal[:SECTION_SIZE].ljust(HEADER_SIZE, b"\0"))
        small[WRITER_AT] = live
        for kind, (size, claimed, slots) in sections.items():
            if slots:
                SECTION.pack_into(small, SECTION_SIZE * (kind + 1), kind, size, len(small), len(slots) // size, claimed)
                small += slots + bytes(-len(slots) % 8)
        struct.pack_into("<Q", small, FILE_SIZE_AT, len(small))
        return bytes(small)


def played_jobs(unit_tests: str, most_ranks: int) -> Iterator[bytes]:
    """The tests write each journal that they load. To judge a job, they write a line with 1 for each live process."""
    with tempfile.NamedTemporaryFile() as file:
        environment = {**os.environ, "FUZZ_SEEDS": file.name}
        subprocess.run([unit_tests, "--gtest_brief=1", "--gtest_filter=-Random*"], env=environment, check=True)
        journals: list[bytes] = []
        while start := file.read(1):
            if start == MAGIC[:1]:
                start += file.read(WRITER_AT - 1)
                journals.append(start + file.read(int.from_bytes(start[FILE_SIZE_AT:], "little") - len(start)))
                continue
            marks = (start + file.readline()).strip()
            if len(marks) <= min(len(journals), most_ranks):
                job = zip(journals[-len(marks) :], marks)
                yield b"".join(Shrinker(journal).shrink(mark == ord("1")) for journal, mark in job)
            journals.clear()


def as_logged(line: str) -> list[bytes]:
    """As a terminal, srun, mpirun, two collectors of logs and PowerShell pass it on."""
    pieces = line[:1024], line[1024:]
    forms = [
        f"\x1b[0m{line}\r\n",
        "".join(f"0: {piece}\n" for piece in pieces),
        "".join(f"[1,0]<stderr>:{piece}" for piece in pieces),
        json.dumps({"log": line}),
        '1,"' + line.replace('"', '""') + '"',
    ]
    return [*map(str.encode, forms), line.encode("utf-16")]


def recorded_jobs(archive: str) -> Iterator[bytes]:
    journals: dict[Path, bytes] = defaultdict(bytes)
    logs: dict[Path, bytes] = defaultdict(bytes)
    with tarfile.open(archive) as tar:
        for member in tar:
            path = Path(member.name)
            if path.name not in ("journal", "state.json") or not (file := tar.extractfile(member)):
                continue
            data = file.read()
            if path.name == "journal":
                journal = data if data.startswith(MAGIC) else bz2.decompress(data)
                journals[path.parents[1]] += Shrinker(journal).shrink(live=False)
            else:
                logs[path.parents[1]] += data
    yield from journals.values()
    for log, form in zip(logs.values(), itertools.cycle(range(6))):
        yield log  # without the prefix, a record is read even once its sum is wrong
        yield as_logged("ncclguard: " + log.decode().splitlines()[0])[form]


def main() -> None:
    corpus, largest, unit_tests, *archives = sys.argv[1:]
    for jobs in played_jobs(unit_tests, int(largest) // HEADER_SIZE), *map(recorded_jobs, archives):
        for job in jobs:
            if len(job) <= int(largest):
                Path(corpus, hashlib.sha1(job).hexdigest()).write_bytes(job)


main()
