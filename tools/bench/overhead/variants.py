"""The ways in which a worker is run."""

from __future__ import annotations

import importlib.util
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
# The caller's own settings must not decide a figure.
NOT_INHERITED = ("NCCLGUARD_", "TORCH_NCCL_", "TORCH_FR_", "CUDA_LAUNCH_BLOCKING", "LD_PRELOAD")
ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
STEADY = {"NCCL_RAS_ENABLE": "0", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}


@dataclass(frozen=True)
class Variant:
    shim: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    wrapper: tuple[str, ...] = ()
    floor: bool = False
    library: str = "libncclguard.so"


SANITIZER = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
VARIANTS = {
    "plain": Variant(),
    "twin": Variant(),
    "shim": Variant(shim=True),
    "floor": Variant(floor=True),
    "switched": Variant(shim=True, settings={"BENCH_SPLIT": "1"}, library="libswitched.so"),
    "no-bands": Variant(shim=True, settings={"NCCLGUARD_CANARY": "off"}),
    "strict": Variant(shim=True, settings={"NCCLGUARD_CANARY": "strict"}),
    "exact": Variant(shim=True, settings={"NCCLGUARD_TAGS": "exact"}),
    "autopsy": Variant(shim=True, settings={"NCCLGUARD_AUTOPSY": "1"}),
    "salvage": Variant(shim=True, settings={"BENCH_SALVAGE": "1"}),
    "blocking": Variant(settings={"CUDA_LAUNCH_BLOCKING": "1"}),
    "recorder-off": Variant(settings={"TORCH_FR_BUFFER_SIZE": "0", "TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}),
    "nan-check": Variant(settings={"TORCH_NCCL_NAN_CHECK": "1"}),
    # The worker waits long for its turn before it touches CUDA, and NCCL provokes API errors on purpose. With
    # backtraces on, each step's tensors stay allocated until the GPU is full.
    "sanitizer": Variant(
        wrapper=(SANITIZER, "--launch-timeout", "0", "--report-api-errors", "no", "--show-backtrace", "no")
    ),
}
MAIN = ("plain", "twin", "shim")
PROFILE = ("floor", "no-bands")
MODES = ("strict", "exact", "autopsy")
ALTERNATIVES = ("blocking", "recorder-off", "nan-check")


def variant_of(worker: str) -> str:
    """A variant's second process is named "variant#2"."""
    return worker.partition("#")[0]


def wheel_nccl() -> list[str]:
    """Where pip installs NCCL, which is off the loader's path."""
    spec = importlib.util.find_spec("nvidia")
    return [str(Path(root, "nccl/lib")) for root in (spec.submodule_search_locations if spec else None) or []]


def environment(variant: Variant, build: Path, dossiers: Path) -> dict[str, str]:
    result = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    result.update(**ONE_RANK, **STEADY, **variant.settings, BENCH_NULL_CALLER=str(build / "bench/libcaller.so"))
    for name, folders in (("PYTHONPATH", [str(ROOT), str(ROOT / "python")]), ("LD_LIBRARY_PATH", wheel_nccl())):
        result[name] = os.pathsep.join(filter(None, [*folders, result.get(name)]))
    if variant.shim:
        result.update(LD_PRELOAD=str(build / "lib" / variant.library), NCCLGUARD_DIR=str(dossiers))
    if variant.floor:
        result.update(LD_PRELOAD=str(build / "bench/libfloor.so"))
    return result
