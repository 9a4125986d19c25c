"""Where the real CUDA toolkit and NCCL are. `make test` says so in the environment."""

import os
import re
from pathlib import Path

import pytest

from harness.backend import DEPS

CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
NCCL_HOME = Path(os.environ.get("NCCL_HOME", CUDA_HOME))


def newest(pattern: str) -> Path:
    """A file of NVIDIA's newest wheels, or a skip."""
    found = sorted((DEPS / "newest").glob(f"nvidia/*/{pattern}"))
    if not found:
        pytest.skip("needs NVIDIA's newest wheels, which tests/abi/get-headers installs")
    return found[-1]


def without_comments(path: Path) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.DOTALL)
