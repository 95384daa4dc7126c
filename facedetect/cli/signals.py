"""Deferring termination signals, so that a video is never cut in the middle of a frame."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")  # Ctrl-C, kill, and closing the terminal


@contextmanager
def defer_interrupts() -> Iterator[Callable[[], bool]]:
    """Yield a function that returns whether a termination signal has been received.

    If one has, KeyboardInterrupt is raised at the end of the block. A second signal raises it
    immediately.
    """
    is_interrupted = False

    def handle_signal(_number: int, _frame: object) -> None:
        nonlocal is_interrupted
        if is_interrupted:
            raise KeyboardInterrupt
        is_interrupted = True

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)):
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
                previous_handlers[number] = signal.signal(number, handle_signal)
    try:
        yield lambda: is_interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if is_interrupted:
        raise KeyboardInterrupt
