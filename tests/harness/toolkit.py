"""Where the real CUDA toolkit and NCCL are. `make test` says so in the environment."""

import os
from pathlib import Path

CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
NCCL_HOME = Path(os.environ.get("NCCL_HOME", CUDA_HOME))
