"""One run of a program with any number of ranks, in a folder of its own."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness import sanitizers
from harness.backend import SHIM, SLOWDOWN, Backend, built
from harness.ports import reserve_port
from harness.report import Report, read_report
from harness.waiting import wait_until

T = TypeVar("T")
Settings = Mapping[str, object]  # a value of None removes the variable

# Every descendant inherits this variable, so it finds those that left their session too.
_OWNER = "HARNESS_JOB"


@dataclass
class Rank:
    """A process of the job. Its output can be read while it runs."""

    files: Path  # without suffix
    process: subprocess.Popen[bytes] | None = None  # None for a worker of torchrun

    def _read(self, suffix: str) -> str:
        path = self.files.with_suffix(suffix)
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def stdout(self) -> str:
        return self._read(".out")

    @property
    def stderr(self) -> str:
        return self._read(".err")

    @property
    def pid(self) -> int:
        return self.process.pid if self.process else int(self._read(".pid"))

    @property
    def status(self) -> int | None:
        """The exit status, minus the signal that killed it, or None while it runs."""
        assert self.process, "only torchrun knows the status of its workers"
        return self.process.poll()

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)


class Job:
    def __init__(self, backend: Backend, folder: Path, timeout: float) -> None:
        folder.mkdir(parents=True)
        self.backend = backend
        self.folder = folder  # the working directory of every rank
        self.dossiers = folder / "state/ncclguard"
        self.ranks: list[Rank] = []
        self.launcher: Rank | None = None
        self.reports: list[Report] = []
        self._deadline = time.monotonic() + SLOWDOWN * timeout
        self._port, self._port_token = reserve_port()

    def start(
        self,
        command: Sequence[str],
        *,
        ranks: int | None = None,
        shim: bool = True,
        torchrun: bool = False,
        env: Settings | None = None,
        rank_env: Mapping[int, Settings] | None = None,
    ) -> None:
        """Without `ranks`, starts one process that sees no launcher's variables."""
        settings = {_OWNER: self.folder, "XDG_STATE_HOME": self.folder / "state", **(env or {})}
        if shim:
            settings.setdefault("LD_PRELOAD", built(SHIM))
        self.dossiers = self.folder / str(settings.get("NCCLGUARD_DIR") or self.dossiers)
        if ranks is None:
            self.ranks.append(self._spawn("rank0", command, settings))
        elif torchrun:
            assert not rank_env, "torchrun gives all its workers one environment"
            self.launcher = self._spawn("torchrun", [*self._torchrun(ranks), *command], settings)
            self.ranks.extend(Rank(self.folder / f"rank{rank}") for rank in range(ranks))
        else:
            for rank in range(ranks):
                own = {**self._identity(rank, ranks), **settings, **(rank_env or {}).get(rank, {})}
                self.ranks.append(self._spawn(f"rank{rank}", command, own))

    def _torchrun(self, ranks: int) -> list[str]:
        flags = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={self._port}", "--no-python"]
        return [
            self.backend.python,
            "-m",
            "torch.distributed.run",
            *flags,
            "sh",
            str(Path(__file__).with_name("rank.sh")),
        ]

    def _identity(self, rank: int, ranks: int) -> Settings:
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "NCCL_HOSTID": f"rank{rank}"}
        return {**place, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self._port}

    def _spawn(self, name: str, command: Sequence[str], settings: Settings) -> Rank:
        merged = {**self.backend.environment(), **settings}
        environment = {key: str(value) for key, value in merged.items() if value is not None}
        files = self.folder / name
        with files.with_suffix(".out").open("ab") as stdout, files.with_suffix(".err").open("ab") as stderr:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=sanitizers.for_program(command[0], environment),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        return Rank(files, process)

    @property
    def statuses(self) -> list[int | None]:
        """Each rank's status, or torchrun's alone."""
        return [child.status for child in ([self.launcher] if self.launcher else self.ranks)]

    @property
    def stdout(self) -> str:
        return "".join(rank.stdout for rank in self.ranks)

    @property
    def stderr(self) -> str:
        return "".join(rank.stderr for rank in self.ranks)

    def wait_until(self, condition: Callable[[], T | None], what: str, interval: float = 0.05) -> T:
        """Fails at the job's time-out, and at once if the job has ended without the condition."""

        def check() -> T | None:
            ended = None not in self.statuses
            value = condition()
            assert value or not ended, f"the job ended with {self.statuses} before {what}"
            return value

        return wait_until(check, what, self._deadline - time.monotonic(), interval)

    def wait(self) -> Job:
        self.wait_until(lambda: None not in self.statuses, "the end of the job")
        return self

    def wait_for(self, text: str, rank: int | None = None) -> None:
        """Waits until this rank, or else every rank, has written the text to stdout or stderr."""
        ranks = self.ranks if rank is None else [self.ranks[rank]]
        self.wait_until(lambda: all(text in each.stdout or text in each.stderr for each in ranks), repr(text))

    def reach_gate(self, name: str, rank: int | None = None) -> None:
        """A test job stops at a gate until a file of that name appears."""
        self.wait_for(f"at gate {name}.", rank)

    def open_gate(self, name: str) -> None:
        (self.folder / name).touch()

    def report(self, *flags: str) -> Report:
        """Reads the dossiers, whether or not the job has ended."""
        self.reports.append(read_report(*flags, self.dossiers))
        return self.reports[-1]

    def describe(self) -> dict[str, str]:
        """File names and texts that, beside the ranks' output, say what happened."""
        texts = {"statuses.txt": f"{self.statuses}\n"}
        if self.reports:
            texts["report.txt"] = self.reports[-1].text + self.reports[-1].stderr
            texts["report.json"] = json.dumps(self.reports[-1].json, indent=1)
        return texts

    def pids(self) -> list[int]:
        """The living processes that this job started."""
        mark = os.fsencode(f"{_OWNER}={self.folder}")
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (path / "environ").read_bytes().split(b"\0"):
                    found.append(int(path.name))
        return found

    def kill(self) -> None:
        """Ends every process of the job with SIGKILL."""
        children = [rank.process for rank in [self.launcher, *self.ranks] if rank and rank.process]
        for child in children:
            child.kill()

        def none_left() -> bool:
            pids = self.pids()
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids and all(child.poll() is not None for child in children)

        wait_until(none_left, "the killed processes to end")
        self._port_token.close()
