"""Prints each signal that it gets, until SIGRTMAX. It first runs its argument, if any."""

import os
import signal
import sys

TAKEN = signal.valid_signals() - {signal.SIGTSTP, signal.SIGCONT}
signal.pthread_sigmask(signal.SIG_BLOCK, TAKEN)
exec("".join(sys.argv[1:]))
print("pid", os.getpid(), flush=True)
while (number := signal.sigwaitinfo(TAKEN).si_signo) != signal.SIGRTMAX:
    print("got", number, flush=True)
