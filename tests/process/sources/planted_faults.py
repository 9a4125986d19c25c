"""Tests whose own assertions hold, and which only a sanitizer's report can fail. test_sanitizers.py runs them."""

import os
import signal
import subprocess
import sys

FLAGS = ["-g", "-pthread", f"-fsanitize={os.environ['SANITIZE']}", "-fno-sanitize-recover=all"]


def test_in_the_child_of_a_job_that_is_killed(run, build):
    call = f"import ctypes; ctypes.CDLL('{build('planted_faults.c', 'planted.so', *FLAGS)}').{os.environ['PLANT']}()"
    assert run("sh", "-c", '"$@"; kill -9 $$', "sh", sys.executable, "-c", call).statuses == [-signal.SIGKILL]


def test_in_a_program_whose_status_is_ignored(build):
    subprocess.run([build("planted_faults.c", "planted", *FLAGS)], check=False)
