"""Keeps the trials' dossiers with their truth, so that a changed reader can be scored again without a GPU."""

from __future__ import annotations

import bz2
import io
import json
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from pathlib import Path, PurePosixPath

from .scoring import Truth

SYSROOT = "sysroot"
TRUTH = "truth.json"


class Archive:
    """A plain tar of compressed files: it is whole after every trial. Journals are mostly zeros, which suits bzip2."""

    def __init__(self, path: Path, program: Path) -> None:
        self.file = open(path, "wb", buffering=0)  # noqa: SIM115
        self.tar = tarfile.TarFile(fileobj=self.file, mode="w")
        self.lock = threading.Lock()
        self.add({f"{SYSROOT}{program}": program})

    def add(self, files: dict[str, Path]) -> None:
        members = {name: bz2.compress(path.read_bytes()) for name, path in files.items()}
        with self.lock:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                self.tar.addfile(info, io.BytesIO(data))

    def add_trial(self, folder: Path, truth: Truth) -> None:
        (folder / TRUTH).write_text(json.dumps(asdict(truth)))
        self.add({str(path.relative_to(folder.parent)): path for path in folder.rglob("*") if path.is_file()})

    def close(self) -> None:
        self.tar.close()
        self.file.close()


def unpack(tar: tarfile.TarFile, member: tarfile.TarInfo, into: Path) -> None:
    name = PurePosixPath(member.name)
    source = tar.extractfile(member) if member.isfile() else None
    if source is None or name.is_absolute() or ".." in name.parts:
        raise ValueError(f"{member.name!r} does not belong in a benchmark archive")
    (into / name).parent.mkdir(parents=True, exist_ok=True)
    (into / name).write_bytes(bz2.decompress(source.read()))


def stored_trials(path: Path) -> Iterator[tuple[Truth, Path, Path]]:
    """Yields each truth, the trial's folder and the sysroot. A folder lasts until the next is asked for."""
    with tarfile.open(path) as tar, tempfile.TemporaryDirectory() as shared:
        for top, members in groupby(tar, key=lambda member: member.name.partition("/")[0]):
            with tempfile.TemporaryDirectory() as own:
                for member in members:
                    unpack(tar, member, Path(shared if top == SYSROOT else own))
                if top != SYSROOT:
                    folder = Path(own, top)
                    yield Truth(**json.loads((folder / TRUTH).read_text())), folder, Path(shared, SYSROOT)
