"""Salvages a model's worth of tensors after a device assert, with each of PyTorch's allocators."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from ..accuracy.table import markdown
from ..overhead.variants import Variant, environment

ALLOCATORS = {"cudaMalloc": "expandable_segments:False", "expandable segments": "expandable_segments:True"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m tools.bench.salvage", description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=20, help="of tensors (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=3, help="with each allocator (default: %(default)s)")
    parser.add_argument("--build", type=Path, default=Path("build"), metavar="FOLDER", help="where the shim is")
    arguments = parser.parse_args()
    rows = []
    for allocator, setting in [*ALLOCATORS.items()] * arguments.runs:
        with tempfile.TemporaryDirectory(prefix="bench-") as dossiers:
            variant = Variant(shim=True, settings={"PYTORCH_CUDA_ALLOC_CONF": setting})
            command = [sys.executable, "-m", f"{__package__}.worker", str(arguments.gigabytes)]
            variables = environment(variant, arguments.build.resolve(), Path(dossiers))
            done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            print(f"{done.stderr}\nbench: the run with {allocator} failed", file=sys.stderr)
            return 2
        it = json.loads(done.stdout)
        gigabytes, seconds = it["bytes"] / 1e9, it["seconds"]
        figures = [f"{gigabytes:.1f} GB in {it['tensors']}", f"{seconds:.2f} s", f"{gigabytes / seconds:.1f} GB/s"]
        rows.append([allocator, *figures, f"{it['job_mib']:.0f} MiB", f"{it['helper_mib']:.0f} MiB"])
    print(markdown(["Allocator", "Tensors", "Time", "Rate", "Extra in the job", "The helper"], rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
