"""Usage: check_tag.py WHEEL. Removes the wheel and fails unless auditwheel confirms the tag in its name."""

import re
import subprocess
import sys
from pathlib import Path

TAG = r"manylinux_(\d+)_(\d+)_(\w+)"


def confirms(verdict: str, name: str) -> bool:
    found = re.search(rf'consistent with the following platform tag: "{TAG}"', " ".join(verdict.split()))
    claimed = re.search(TAG, name)
    if not found or not claimed or found[3] != claimed[3]:
        return False
    return (int(found[1]), int(found[2])) <= (int(claimed[1]), int(claimed[2]))


if __name__ == "__main__":
    wheel = Path(sys.argv[1])
    shown = subprocess.run([sys.executable, "-m", "auditwheel", "show", wheel], stdout=subprocess.PIPE, text=True)
    print(shown.stdout)
    if not confirms(shown.stdout, wheel.name):
        wheel.unlink()
        sys.exit(f"auditwheel does not confirm the tag of {wheel.name}")
