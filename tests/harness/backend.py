"""Where the built files are, and what a job needs in order to run on each backend."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILDDIR", "build")
SHIM = BUILD / "lib/libncclguard.so"
READER = BUILD / "bin/ncclguard"
DEPS = Path(os.environ.get("DEPS", ROOT / ".deps"))
SLOWDOWN = 3 if os.environ.get("SANITIZE") or os.environ.get("GUEST_ROOT") else 1  # stretches the time-outs

# The caller's own settings must not decide a test.
_NOT_INHERITED = (
    "NCCLGUARD_",
    "NCCL_",
    "TORCH_NCCL_",
    "TORCH_DIST_",
    "TORCHELASTIC_",
    "SLURM_",
    "CUDA_DEVICE_MAX_",
    "LD_PRELOAD",
)


def built(path: Path) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path} has not been built")
    return path


def _wheel_libraries() -> list[Path]:
    """NCCL and cudart as pip installs them, which is off the loader's path."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else None
    folders = [Path(root, name, "lib") for root in roots or [] for name in ("nccl", "cu13", "cuda_runtime")]
    return [folder for folder in folders if folder.is_dir()]


def _prepend(environment: dict[str, str], name: str, folders: list[Path]) -> None:
    entries = [*map(str, folders), environment.get(name, "")]
    environment[name] = os.pathsep.join(filter(None, entries))


@dataclass(frozen=True)
class Backend:
    name: str
    torch: str | None = None  # a folder of .deps/torch, whose real PyTorch runs over the simulator

    @property
    def python(self) -> str:
        return str(built(DEPS / "torch" / self.torch / "bin/python")) if self.torch else sys.executable

    def release_of(self, pattern: str) -> tuple[int, ...]:
        """The version of the package, in the jobs' Python, whose name matches."""
        folders = [*map(str, (DEPS / "torch" / self.torch).glob("lib/*/site-packages"))] if self.torch else sys.path
        packages = importlib.metadata.distributions(path=folders)
        version = next(package.version for package in packages if re.fullmatch(pattern, package.name))
        return tuple(map(int, re.findall(r"\d+", version)[:3]))

    @property
    def simulated(self) -> bool:
        return self.name == "sim"

    @property
    def patience(self) -> float:
        """Seconds to wait for what is already due. The simulator shares its cores with whatever else runs."""
        return SLOWDOWN * (45 if self.simulated else 12)

    def command(self, program: str | Path) -> list[str]:
        """Turns a source file, named from the project's root, into its command. Anything else is one already."""
        path = Path(program)
        if path.suffix == ".py":
            return [self.python, str(ROOT / path)]
        if path.suffix in (".cu", ".cpp"):
            return [str(built(BUILD / self.name / path.with_suffix("")))]
        return [str(program)]

    def environment(self) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        environment.update(PYTHONUNBUFFERED="1", OMP_NUM_THREADS="1", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        _prepend(environment, "PYTHONPATH", [ROOT / "python", ROOT / "examples", ROOT / "tests/scenarios/jobs"])
        if self.simulated:
            environment["CUDASIM_LIB"] = str(BUILD / "sim/lib")
            _prepend(environment, "LD_LIBRARY_PATH", [BUILD / "sim/lib"])
            if self.torch:
                environment.pop("PYTHONDONTWRITEBYTECODE", None)  # each start would compile PyTorch again
                major, minor, patch = self.release_of(r"nvidia.nccl.*")
                environment["CUDASIM_NCCL_VERSION"] = f"{major}{minor:02}{patch:02}"
            else:
                _prepend(environment, "PYTHONPATH", [ROOT / "tools/sim/python/site-packages"])
        else:
            _prepend(environment, "LD_LIBRARY_PATH", _wheel_libraries())
        return environment
