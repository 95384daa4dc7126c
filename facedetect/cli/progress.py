"""Progress bars on standard error."""

import sys
import threading
from collections.abc import Iterable
from typing import Any

lazy from tqdm import tqdm

_TQDM_LOCK = threading.RLock()


def make_progress_bar(iterable: Iterable[Any] | None = None, **tqdm_options: Any) -> tqdm[Any]:
    """Return a transient tqdm bar that is displayed only if standard error is a terminal."""
    # tqdm's default lock is a multiprocessing semaphore, which `os._exit` would leak.
    tqdm.set_lock(_TQDM_LOCK)
    return tqdm(iterable, **{"leave": False, "disable": None, **tqdm_options})


class FileProgress:
    """A progress bar over image files, displayed only if standard error is a terminal.

    A background thread counts `files`, so that work starts at once. None disables the bar.
    """

    def __init__(self, files: Iterable[str] | None) -> None:
        self._bar = None
        if files is not None and sys.stderr.isatty():
            self._bar = bar = make_progress_bar(unit=" images", miniters=1, dynamic_ncols=True)

            def count_files() -> None:
                bar.total = sum(1 for _ in files)

            threading.Thread(target=count_files, daemon=True).start()

    def advance(self) -> None:
        """Count one file as done."""
        if self._bar is not None:
            self._bar.update()

    def clear(self) -> None:
        """Erase the bar until its next update, so that a line of text can be printed."""
        if self._bar is not None:
            self._bar.clear()

    def close(self) -> None:
        """Remove the bar."""
        if self._bar is not None:
            self._bar.close()
