"""Running Python in a subprocess, and polling for a condition."""

import os
import subprocess
import sys
import time

from tests.helpers.paths import REPOSITORY_ROOT


def make_environment(*module_directories, **variables):
    """Return an environment with `variables`, in which this checkout and `module_directories` are
    importable."""
    python_path = os.pathsep.join(map(str, [*module_directories, REPOSITORY_ROOT]))
    return os.environ | {"PYTHONPATH": python_path} | variables


def run_python(*arguments, environment=None, **options):
    """Run the interpreter with `arguments`, and return the CompletedProcess with text output."""
    options = {"capture_output": True, "text": True} | options
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment or make_environment(), **options)


def wait_until(condition, timeout_seconds=60):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} s"
        time.sleep(0.05)
    return value
