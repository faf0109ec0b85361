"""Running jobs on local processes or on a Dask cluster, through one code path."""

import operator
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

from gym_safety_predict.errors import SafetyPredictError, require_extra

Result = TypeVar("Result")
#: A number of local processes, a Dask scheduler's address, or a `distributed.Client`.
Workers = Any
_MOST_PENDING = 1000  # Each job on a scheduler holds a copy of its model.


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
    check_workers(workers)
    if isinstance(workers, int):
        import joblib

        pool = joblib.Parallel(min(workers, len(jobs)) or 1, return_as="generator")
        yield from pool(joblib.delayed(job)() for job in jobs)
        return
    with _connect(workers) if isinstance(workers, str) else nullcontext(workers) as client:
        pending: deque[Any] = deque()
        try:
            for job in jobs:
                pending.append(client.submit(operator.call, job, key=f"job-{uuid.uuid4().hex}"))
                if len(pending) > _MOST_PENDING:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            client.cancel(list(pending))


def _connect(address: str) -> Any:
    require_extra("dask", "a Dask cluster", "distributed")
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except (ValueError, OSError) as error:
        raise SafetyPredictError(f"no Dask scheduler at {address}: {error}") from None
