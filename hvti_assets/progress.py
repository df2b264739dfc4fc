"""How long work shows its progress, and is interrupted."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Literal

Report = Callable[[int], None]
"""Takes how much is done so far."""

Unit = Literal["rows", "bytes", "seconds"]

Progress = Callable[[str, int | None, Unit], AbstractContextManager[Report]]
"""Takes what is being done and its size, if known, and lasts for one pass over a file."""


@contextmanager
def quiet(name: str, total: int | None, unit: Unit) -> Iterator[Report]:
    yield lambda done: None


@contextmanager
def bar(name: str, total: int | None, unit: Unit) -> Iterator[Report]:
    """Draw a bar on standard error, in a terminal or a notebook, once the work takes a while."""
    if not (in_kernel() or (sys.stderr is not None and sys.stderr.isatty())):
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=name,
        total=total,
        unit="B" if unit == "bytes" else " rows",
        unit_scale=True,
        bar_format="{desc} ({elapsed})" if unit == "seconds" else None,
        leave=False,
        delay=1,
    ) as drawn:

        def report(done: int) -> None:
            drawn.update(done - drawn.n)

        yield report


def in_kernel() -> bool:
    """Say whether this process is a Jupyter kernel, as Quarto also uses."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


# Keep Ctrl-C an interruption, where a library would report it as an error of its own.


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise again whatever the handler of SIGINT raised inside, in place of any other error."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    raised: list[BaseException] = []

    def noting(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as interruption:
            raised.append(interruption)
            raise

    signal.signal(signal.SIGINT, noting)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if raised:
            raise raised[0] from None
