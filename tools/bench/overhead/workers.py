"""A long-lived process that runs one variant and takes turns on command. No wait on it is unbounded."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from .serving import Values
from .variants import Variant, environment

LOOK_S, EXIT_S = 0.05, 3
MIB = 2**20
CORES = 8


class CommandError(Exception):
    """A command failed."""


class WorkerError(CommandError):
    """The worker is of no further use."""


class Worker:
    def __init__(self, program: list[str], commands: list[str], variant: Variant, build: Path, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.dossiers, self.output = folder / "dossiers", folder / "output"
        pipes = [str(folder / "requests"), str(folder / "replies")]
        for pipe in pipes:
            os.mkfifo(pipe)
        with open(self.output, "wb") as output:
            self.process = subprocess.Popen(
                [*variant.wrapper, *program, *pipes, *commands],
                env=environment(variant, build, self.dossiers),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        # Opened for both ways, a named pipe waits for no peer. The worker still sees its end if this process dies.
        self.requests, self.replies = (os.open(pipe, os.O_RDWR) for pipe in pipes)

    def send(self, command: str) -> None:
        os.write(self.requests, f"{command}\n".encode())

    def receive(self, deadline: float) -> Values:
        line = b""
        while not line.endswith(b"\n"):
            if select.select([self.replies], [], [], LOOK_S)[0]:
                line += os.read(self.replies, 65536)
            elif self.process.poll() is not None:
                raise WorkerError(f"ended with status {self.process.returncode}: {self.last_words()}")
            elif time.monotonic() > deadline:
                raise WorkerError(f"no answer in time: {self.last_words()}")
        reply: Values = json.loads(line)
        if "error" in reply:
            raise CommandError(reply["error"])
        return reply

    def pin(self) -> None:
        """All workers get the same cores. Threads that start later inherit them."""
        cores = sorted(os.sched_getaffinity(0))[:CORES]
        with suppress(FileNotFoundError):
            for task in Path(f"/proc/{self.process.pid}/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(task.name), cores)

    def last_words(self) -> str:
        return self.output.read_text(errors="replace")[-600:].strip() or "no output"

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / MIB

    def files_mib(self) -> float:
        return sum(path.stat().st_size for path in self.dossiers.rglob("*") if path.is_file()) / MIB

    def kill(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_S)
        os.close(self.requests)
        os.close(self.replies)
