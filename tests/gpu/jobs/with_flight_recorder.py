"""Runs SCRIPT [ARGUMENT...], and writes Flight Recorder's dump when the file "request" appears or the script ends."""

import runpy
import sys
import threading
from pathlib import Path

import torch
from support import RANK, await_file

writing = threading.Lock()


def dump():
    with writing:
        unfinished = Path(f"unfinished{RANK}")
        unfinished.write_bytes(torch._C._distributed_c10d._dump_nccl_trace())
        unfinished.rename(f"traces/rank_{RANK}")


def dump_on_request():
    await_file("request")
    dump()


threading.Thread(target=dump_on_request, daemon=True).start()
del sys.argv[0]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    dump()
