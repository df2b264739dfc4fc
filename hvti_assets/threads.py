"""Use more than one core. Arrow and NumPy let go of Python's lock as they work."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from threading import Event
from typing import TypeVar

THREADS = 2
"""How many share one job. Each holds rows of its own, so more would cost memory."""

_T = TypeVar("_T")
_Opener = Callable[[], AbstractContextManager[_T]]


def one_ahead(items: Iterator[_T]) -> Iterator[_T]:
    """Make each item on a second thread, while the one before it is being used."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def consume_all(streams: Iterable[Iterator[_T]], use: Callable[[_T], None], threads: int) -> None:
    """Call `use` on each item of each stream. An error or Ctrl-C stops them at their next item."""
    stop = Event()

    def consume(stream: Iterator[_T]) -> None:
        try:
            while not stop.is_set() and (item := next(stream, None)) is not None:
                use(item)
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(consume, streams))
        finally:
            stop.set()


@contextmanager
def begun(opener: _Opener[_T]) -> Iterator[_Opener[_T]]:
    """Start to open something on another thread, and yield what finishes that, once."""
    with closing(ExitStack()) as files, ThreadPoolExecutor(1) as thread:
        opening = thread.submit(lambda: files.enter_context(opener()))

        @contextmanager
        def finish() -> Iterator[_T]:
            opened = opening.result()
            with files.pop_all():
                yield opened

        yield finish
