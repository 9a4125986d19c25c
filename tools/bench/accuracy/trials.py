"""Runs a trial's processes under the shim, and the reader on what they leave."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .plans import ACCESSES, FAULTS, PYTORCH, Plan
from .scoring import Json, Truth

TIMEOUT_S = 90
STOP_PAST_FAULT_S = 0.03
# Two ranks share the GPU as if they were on two hosts; few channels make them start sooner.
NCCL_SETTINGS = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_MAX_NCHANNELS": "2", "NCCL_RAS_ENABLE": "0"}
# The driver makes contexts one at a time, and one busy stream has no use for eight hardware queues.
FEW_CONNECTIONS = {"CUDA_DEVICE_MAX_CONNECTIONS": "2"}


class TrialError(Exception):
    """The trial did not get as far as its fault, so it says nothing about the verdict."""


def read_verdict(reader: Path, dossiers: Path, *flags: str) -> Json:
    command = [str(reader), "report", "--format", "json", *flags, str(dossiers)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    verdict: Json = json.loads(done.stdout)["verdict"] if done.stdout else {"summary": done.stderr}
    return verdict


def connections(plan: Plan) -> dict[str, str]:
    if plan.case.one_connection:
        return {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    return FEW_CONNECTIONS if plan.case.streams == 1 and not plan.case.decodes else {}


def continue_after_fault(process: subprocess.Popen[bytes], plan: Plan) -> None:
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    time.sleep(plan.seconds_to_fault + STOP_PAST_FAULT_S)
    process.send_signal(signal.SIGCONT)


@dataclass(frozen=True)
class Runner:
    shim: Path
    programs: Path
    lock: Path

    def start(
        self, stack: ExitStack, folder: Path, command: list[str], env: dict[str, str], pipe: int | None = None
    ) -> subprocess.Popen[bytes]:
        """The process is killed when `stack` unwinds."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NCCLGUARD_")}
        guarded = {"LD_PRELOAD": str(self.shim), "NCCLGUARD_DIR": str(folder / "dossiers"), "RANK": "0"}
        with open(folder / "output", "ab") as output:
            process = subprocess.Popen(
                command if pipe is None else [*command, str(pipe)],
                env={**inherited, **guarded, "WORLD_SIZE": "1", **env},
                cwd=folder,
                stdout=output,
                stderr=output,
                pass_fds=() if pipe is None else (pipe,),
            )
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    def start_ranks(
        self, stack: ExitStack, folder: Path, plan: Plan, env: dict[str, str]
    ) -> list[subprocess.Popen[bytes]]:
        command = [str(self.programs / "trial"), str(folder / "plan")]
        if not plan.case.collective:
            env = {**connections(plan), **env}
            return [self.start(stack, folder, [*command, str(self.lock)], env)]
        ranks = []
        read_end, write_end = os.pipe()
        for rank, (argument, pipe) in enumerate([(str(self.lock), write_end), ("--peer", read_end)]):
            place = {"RANK": str(rank), "WORLD_SIZE": "2", "NCCL_HOSTID": f"rank{rank}"}
            ranks.append(self.start(stack, folder, [*command, argument], {**NCCL_SETTINGS, **place, **env}, pipe))
            os.close(pipe)
        return ranks

    def run(self, folder: Path, plan: Plan, setting: str) -> Truth:
        cpus = sorted(os.sched_getaffinity(0))
        (folder / "plan").write_text(plan.text(cpus[plan.culprit % len(cpus)]))
        with ExitStack() as stack:
            ranks = self.start_ranks(stack, folder, plan, dict([setting.split("=", 1)] if setting else []))
            if plan.case.stop:
                continue_after_fault(ranks[0], plan)
            statuses = [rank.wait(TIMEOUT_S) for rank in ranks]
        # The driver aborts a process once it has dumped its core.
        kernel, line, stream, address = printed(folder, "planted ", statuses[0] in (1, -signal.SIGABRT)).split()
        position = plan.culprit if plan.case.graph else None
        place = (kernel, "trial_kernels.cuh", int(line), stream, plan.ordinal, position)
        accessed = int(address, 16) if plan.fault in ACCESSES and plan.fault != "shared overrun" else None
        return Truth(plan.name, plan.case.name, plan.fault, setting, *place, moment=plan.moment, address=accessed)

    def time_replay(self, folder: Path, plan: Plan, guarded: bool) -> float:
        """In microseconds."""
        (folder / "plan").write_text(plan.text(0))
        command = [str(self.programs / "trial"), str(folder / "plan"), "--time"]
        with ExitStack() as stack:
            env = {**connections(plan), **({} if guarded else {"LD_PRELOAD": ""})}
            status = self.start(stack, folder, command, env).wait(TIMEOUT_S)
        return float(printed(folder, "replay ", status == 0))

    def run_pytorch(self, folder: Path, fault: str) -> Truth:
        script = Path(__file__).resolve().with_name("torch_trial.py")
        arguments = [str(script), str(self.programs / "libplant.so"), str(FAULTS.index(fault) + 1), str(self.lock)]
        with ExitStack() as stack:
            self.start(stack, folder, [sys.executable, *arguments], {}).wait(TIMEOUT_S)
        line, raised_at, message = json.loads(printed(folder, "raised ", True))
        place = ("extension_kernel", script.name, line, "default")
        name = "pytorch-" + fault.replace(" ", "-")
        return Truth(name, PYTORCH, fault, "", *place, pytorch_line=raised_at, pytorch_message=message)


def printed(folder: Path, prefix: str, ended_well: bool) -> str:
    output = (folder / "output").read_text(errors="replace")
    for line in output.splitlines():
        if ended_well and line.startswith(prefix):
            return line.removeprefix(prefix)
    raise TrialError(output[-400:].strip() or "no output")
