"""A worker's side of the protocol.

Its arguments are two named pipes and the commands to expect. Each request is one line, and gets one line of JSON:
numbers by name, or an "error". The first request is "hello" and the second "prepare"; no GPU is used before that.
"""

from __future__ import annotations

import json
import sys
import traceback
from collections.abc import Callable

Values = dict[str, float]


def expected_commands() -> list[str]:
    return sys.argv[3:]


def serve(answer: Callable[[str], Values]) -> None:
    with open(sys.argv[1]) as requests, open(sys.argv[2], "w") as replies:
        for line in requests:
            try:
                reply = json.dumps({} if line.strip() == "hello" else answer(line.strip()))
            except Exception as error:
                traceback.print_exc()
                reply = json.dumps({"error": f"{type(error).__name__}: {error}"})
            print(reply, file=replies, flush=True)
