"""Running jobs on local processes or on a Dask cluster, through one code path."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from gym_safety_predict.errors import SafetyPredictError, require_extra

Result = TypeVar("Result")
#: A number of local processes, a Dask scheduler's address, or a `distributed.Client`.
Workers = Any


def check_workers(workers: Workers) -> None:
    """Refuse what is none of the three."""
    is_count = isinstance(workers, int) and workers >= 1
    is_address = isinstance(workers, str) and "://" in workers
    if not (is_count or is_address or hasattr(workers, "scheduler_info")):
        raise SafetyPredictError(
            "expected at least 1 worker, a Dask scheduler's address such as tcp://host:8786, "
            f"or a distributed.Client, got {workers!r}"
        )


def run_all(jobs: Sequence[Callable[[], Result]], workers: Workers) -> Iterator[Result]:
    """Yield the jobs' results in order. A job may run twice if its worker dies."""
    import joblib

    check_workers(workers)
    with contextlib.ExitStack() as stack:
        if isinstance(workers, int):
            options: dict[str, Any] = {"n_jobs": min(workers, len(jobs)) or 1}
        else:
            client = stack.enter_context(_connect(workers)) if isinstance(workers, str) else workers
            stack.enter_context(joblib.parallel_config("dask", client=client))
            # Nothing is held back, so that workers who join later find work.
            options = {"n_jobs": -1, "batch_size": 1, "pre_dispatch": "all"}
        pool = joblib.Parallel(return_as="generator", **options)
        yield from pool(joblib.delayed(job)() for job in jobs)


def _connect(address: str) -> Any:
    require_extra("dask", "a Dask cluster", "distributed")
    from distributed import Client

    return Client(address, set_as_default=False)
