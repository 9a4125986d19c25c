"""Verdict: nccl_error. A setting copied from another cluster names an interface that this host lacks."""

import os

from common import join

os.environ["NCCL_SOCKET_IFNAME"] = "absent0"
join()
