"""Saves a checkpoint at the first SIGTERM or SIGINT, and loses it at a second."""

import ctypes
import signal
import sys
import time

ctypes.CDLL(None).ncclguard_write_dossier()
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.default_int_handler)
try:
    print("up", flush=True)
    while True:
        if sys.argv[1] == "idle":
            time.sleep(0.1)
except KeyboardInterrupt:
    time.sleep(0.4)
    print("checkpoint saved")
