"""Times a short job, `report` and `list` beside thousands of old runs, which are copies of one real dossier."""

import argparse
import os
import shutil
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

PROCESS_OFFSET = 64 + 64 + 8  # where the header says that the process's record is
WALL_OFFSET = 16  # in that record
MINUTE = 60
REPEATS = 11


def seconds(command: list[str | Path], env: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def plant(model: Path, root: Path, runs: int, labelled: bool) -> None:
    """One run a minute, back from now. The model's label is as long as theirs."""
    journal = bytearray((model / "journal").read_bytes())
    [process] = struct.unpack_from("<Q", journal, PROCESS_OFFSET)
    [wall_offset] = struct.unpack_from("<q", journal, process + WALL_OFFSET)
    for number in range(1, runs + 1):
        ended = time.time() - number * MINUTE
        job = f"{number:08}" if labelled else model.parent.name
        folder = root / job / time.strftime(f"%Y%m%dT%H%M%SZ-node-p{number}", time.gmtime(ended))
        folder.mkdir(parents=True)
        struct.pack_into("<I", journal, process, number)
        struct.pack_into("<q", journal, process + WALL_OFFSET, wall_offset - number * MINUTE * 10**9)
        (folder / "journal").write_bytes(journal.replace(model.parent.name.encode(), job.encode()))
        os.utime(folder.parent, (ended, ended))
    os.sync()


def measure(reader: Path, program: Path, root: Path, runs: int, labelled: bool) -> str:
    env = {**os.environ, "NCCLGUARD_DIR": str(root), "NCCLGUARD_JOB": "00000000" if labelled else ""}
    watched: list[str | Path] = [reader, "run", "--report", "--", program]
    seconds(watched, env)
    [model] = root.glob("*/*")
    plant(model, root, runs, labelled)
    bare = statistics.median(seconds([program], env) for _ in range(REPEATS))
    added = [seconds(watched, env) - bare for _ in range(REPEATS)]
    times = [statistics.median(added), max(added), seconds([reader, "report"], env), seconds([reader, "list"], env)]
    shutil.rmtree(root)
    return f"| {runs:,} | {'one each' if labelled else 'none'} | {' | '.join(f'{each:.2f} s' for each in times)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", type=Path)
    parser.add_argument("program", type=Path, help="a short job that uses the GPU and succeeds")
    parser.add_argument("runs", type=int, nargs="+")
    arguments = parser.parse_args()
    print("| Old runs | Labels | `run --report` adds | At most | `report` | `list` |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for runs in arguments.runs:
            for labelled in (True, False):
                print(measure(arguments.reader, arguments.program, Path(scratch, "runs"), runs, labelled), flush=True)


if __name__ == "__main__":
    main()
