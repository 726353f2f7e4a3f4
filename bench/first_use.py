"""Time 0.1's README example on an empty kernel cache, there and in this tree: python -m bench.first_use"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tools.released import RELEASED, ROOT, unpack


def seconds(program: str, tree: Path, cache: Path) -> tuple[float, float]:
    """By the clock, and of all cores."""
    variables = os.environ | {"PYTHONPATH": str(tree), "NUMBA_CACHE_DIR": str(cache)}
    with tempfile.TemporaryDirectory() as folder:
        started, used = time.perf_counter(), sum(os.times()[:4])
        subprocess.check_output([sys.executable, "-c", program], cwd=folder, env=variables)
        return time.perf_counter() - started, sum(os.times()[:4]) - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds = range(parser.parse_args().rounds)
    with tempfile.TemporaryDirectory() as scratch:
        trees = {RELEASED: unpack(RELEASED, Path(scratch, "old")), "this tree": ROOT}
        program = re.findall(r"(?s)```python\n(.*?)```", (trees[RELEASED] / "README.md").read_text("utf-8"))[
            0
        ]
        times: dict[tuple[str, str], list[tuple[float, float]]] = {}
        for number in rounds:
            for name, tree in trees.items():
                for cache in ("empty", "filled"):
                    taken = seconds(program, tree, Path(scratch, f"{name} {number}"))
                    times.setdefault((name, cache), []).append(taken)
    print("| Tree | Cache | Seconds | Core-seconds | Share of 0.1's seconds |\n|---|---|---|---|---|")
    for (name, cache), taken in times.items():
        clock, cores = min(taken)
        print(
            f"| {name} | {cache} | {clock:.1f} | {cores:.1f} | {clock / min(times[RELEASED, cache])[0]:.2f} |"
        )


if __name__ == "__main__":
    main()
