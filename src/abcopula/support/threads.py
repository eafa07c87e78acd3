"""Array work spread over the machine's cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from threading import current_thread
from typing import Any, TypeVar

from abcopula.support.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
_WORKER = "abcopula"


@cache
def n_cores() -> int:
    """The cores that this process may use, within any container's quota."""
    from joblib import cpu_count

    return cpu_count()


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (the controller only sees libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread: faster on small matrices, and its sums then keep one order."""
    return _thread_pools().limit(limits=1, user_api="blas")


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], label: str = "", *, parallel: bool = True
) -> list[Result]:
    """`function` of each item, in order. Pass `parallel=False` for work too small to repay threads."""
    todo = list(items)
    if current_thread().name.startswith(_WORKER):  # the cores are already busy with the outer loop
        return [function(item) for item in todo]
    results = []
    pool = ThreadPoolExecutor(n_cores(), _WORKER)
    try:
        with serial_blas(), progress(len(todo), label) as advance:
            for result in (pool.map if parallel and len(todo) > 1 else map)(function, todo):
                results.append(result)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return results
