"""Collects the output, reports and dossiers of a test run in one .tar.xz, for study on another machine.

Each test leaves compressed pieces that lack tar's end mark, so the archive is simply those that fit, end to end.
"""

import lzma
import re
import tarfile
from collections.abc import Iterable
from pathlib import Path

_LIMIT = 14_900_000
_LARGEST_FILE = 10 * _LIMIT  # a model's weights would take minutes to compress, and then find no room
_END_MARK = bytes(2 * tarfile.BLOCKSIZE)
_TEXT_SUFFIXES = (".out", ".err", ".txt", ".json")


def _write_piece(piece: Path, files: Iterable[Path], folder: Path, prefix: str) -> None:
    unfinished = piece.with_suffix(".new")
    with lzma.open(unfinished, "wb", preset=1) as stream:
        archive = tarfile.TarFile(fileobj=stream, mode="w")  # never closed: that would write the end mark
        for path in files:
            archive.add(path, f"{prefix}/{path.relative_to(folder)}")
    unfinished.rename(piece)


def save_test(pieces: Path, test: str, folder: Path, *, failed: bool) -> None:
    """Pieces sort by their claim to room: all text before any dossier, and failures first."""
    name = re.sub(r"[^\w.=-]+", "_", test.rpartition("/")[2]).strip("_")[:200]
    outcome = "failed" if failed else "passed"
    files = {path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}
    files = {path for path in files if path.stat().st_size <= _LARGEST_FILE}
    texts = {path for path in files if path.suffix in _TEXT_SUFFIXES}
    for order, chosen in enumerate((texts, files - texts)):
        _write_piece(pieces / f"{order}-{outcome}-{name}.xz", sorted(chosen), folder, f"{outcome}/{name}")


def assemble(pieces: Path, archive: Path) -> list[str]:
    """Returns the names of the pieces that found no room."""
    left_out = []
    with archive.open("wb") as output:
        for piece in sorted(pieces.glob("*.xz")):
            if output.tell() + piece.stat().st_size <= _LIMIT:
                output.write(piece.read_bytes())
            else:
                left_out.append(piece.stem)
        output.write(lzma.compress(_END_MARK))
    return left_out
