"""Run each named benchmark, or all of them, in a process of its own."""

import subprocess
import sys
from pathlib import Path

_SUPPORT = {"__init__", "__main__", "measure"}


def main() -> int:
    known = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - _SUPPORT)
    chosen = sys.argv[1:] or known
    if unknown := set(chosen) - set(known):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    failed = 0
    for name in chosen:
        print(f"\n== {name}", flush=True)
        failed += subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
