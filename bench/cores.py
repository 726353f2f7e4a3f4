"""What keeps a build from using many cores: python -m bench.cores [SET...]

The build runs on one thread. Time counts as parallel only while a kernel, which holds no GIL, runs on a
chunk of work that other threads could have shared. NumPy's own loops all count as serial.
"""

import argparse
import os
import time
from collections import Counter

import pqdb
from bench import ours, report
from bench.datasets import Dataset
from pqdb.kernels import loader, threads


class Meter:
    """CPU seconds by stage of the build."""

    def __init__(self) -> None:
        self.whole, self.parallel = Counter(), Counter()
        self._stage, self._since, self._is_shared = "writing", time.process_time(), False

    def on_progress(self, stage: str, *_) -> None:
        now = time.process_time()
        self.whole[self._stage] += now - self._since
        self._stage, self._since = stage, now

    def sharing(self, run):
        def marked(work, starts, *rest):
            was_shared, self._is_shared = self._is_shared, self._is_shared or len(starts) > 1
            try:
                return run(work, starts, *rest)
            finally:
                self._is_shared = was_shared

        return marked

    def timing(self, function):
        def timed(*arguments):
            started = time.process_time()
            result = function(*arguments)
            self.parallel[self._stage] += self._is_shared * (time.process_time() - started)
            return result

        return timed


def measure(data: Dataset) -> list[dict]:
    ours.warm(data)
    rows, meter, run = data.train, Meter(), threads._run
    kernels = [loader.kernel(name) for name in loader.cache.kernel_names()]
    usual = [(each.raw, each.bare) for each in kernels]
    threads._run = meter.sharing(run)
    for each in kernels:
        each.raw, each.bare = meter.timing(each.raw), meter.timing(each.bare)
    with ours.scratch() as folder, pqdb.open(folder / "db") as db:
        collection = db.create_collection(ours.NAME, data.dim, metric=data.metric)
        meter.on_progress("writing")
        meter.whole.clear()
        collection.insert(range(data.count), rows, progress=meter.on_progress)
        meter.on_progress("linking")  # in the background, or here
        collection.wait()
        meter.on_progress("done")
    threads._run = run
    for each, (raw, bare) in zip(kernels, usual, strict=True):
        each.raw, each.bare = raw, bare
    meter.whole["all"], meter.parallel["all"] = meter.whole.total(), meter.parallel.total()
    return [
        {"set": data.name, "stage": stage, "CPU s": whole, "serial share": 1 - meter.parallel[stage] / whole}
        for stage, whole in meter.whole.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["passages"])
    sets = parser.parse_args().sets
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    report.table(
        f"Building on one thread of {report.hardware()}",
        [row for each in sets for row in measure(Dataset(each))],
    )


if __name__ == "__main__":
    main()
