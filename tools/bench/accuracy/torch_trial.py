"""A PyTorch step with one faulting kernel in it. Prints that line, and the line at which PyTorch raised."""

import ctypes
import faulthandler
import fcntl
import inspect
import json
import sys
import traceback

import torch

LONGEST_TURN_S = 15
LAYERS = 20


def forward(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    for _ in range(LAYERS):
        x = torch.tanh(x @ weight)
    return x


def step(x: torch.Tensor, weight: torch.Tensor, extension: ctypes.CDLL) -> None:
    x = forward(x, weight)
    extension.launch_fault()
    x = forward(x, weight)
    x.sum().item()


def main() -> None:
    library, fault, lock_file = sys.argv[1:]
    x, weight = torch.ones(2, 1024, 1024, device="cuda")
    forward(x, weight).sum().item()
    extension = ctypes.CDLL(library)
    if error := extension.prepare_fault(int(fault)):
        sys.exit(f"CUDA error {error} before the trial")
    source, first_line = inspect.getsourcelines(step)
    planted = first_line + next(index for index, line in enumerate(source) if "launch_fault" in line)
    with open(lock_file) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        faulthandler.dump_traceback_later(LONGEST_TURN_S, exit=True)  # the other trials wait for the lock
        try:
            step(x, weight, extension)
        except RuntimeError as raised:
            line = [frame.lineno for frame in traceback.extract_tb(raised.__traceback__) if frame.filename == __file__]
            print("\nraised", json.dumps([planted, line[-1], str(raised).splitlines()[0]]), flush=True)


if __name__ == "__main__":
    main()
