"""Steps of a job that overlap. Decoding, resizing, checksums, files and torch's kernels all run beside Python."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def in_threads[Item, Done](work: Callable[[Item], Done], items: Iterable[Item], threads: int) -> Generator[Done]:
    """``map``, with one more item under way than there are threads. With none, the caller does the work.

    The caller's thread draws the items. If it stops early, the work that was handed out is still finished.
    """
    if not threads:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[Done]] = deque()
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
