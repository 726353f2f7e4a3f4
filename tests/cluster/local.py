"""Real clusters of worker processes, on the loopback interface alone."""

import contextlib

import dask
import distributed
import psutil


@contextlib.contextmanager
def cluster_of(workers, folder):
    """A client of single-threaded workers named 0, 1, ..., whose nannies restart them."""
    with (
        # By default, Dask closes a worker for good if it is absent 15 s after a death, even through another.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            local_directory=str(folder),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(workers)
        yield client


def worker_process(client, name):
    return psutil.Process(client.cluster.workers[name].pid)
