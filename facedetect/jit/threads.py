"""Running kernels on several threads."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

lazy import loky


class WorkspacePool[Workspace]:
    """A pool of reusable kernel buffers, each used by one thread at a time.

    Workspaces outlive the threads that use them, since newly allocated memory incurs page faults.
    """

    def __init__(self, make_workspace: Callable[[], Workspace]) -> None:
        self._make_workspace = make_workspace
        self._idle_workspaces: list[Workspace] = []

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments, workspace)`, creating a workspace if none is idle."""
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = self._make_workspace()
        result = function(*arguments, workspace)
        self._idle_workspaces.append(workspace)
        return result


@cache
def get_cpu_count() -> int:
    """Return the number of CPUs available under this process's affinity and container quota."""
    return loky.cpu_count()  # os.process_cpu_count ignores the quota


def map_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, computed on up to `threads` threads.

    No thread outlives the iteration, so the process may fork afterwards.
    """
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as executor:
        yield from executor.map(function, items)
