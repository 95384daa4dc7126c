"""The decorators that compile kernels and the functions that they call."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.extending import overload

from facedetect.jit.cache import KernelCache

# Kernels work in arrays that their callers allocate. That lets us disable the numba runtime (NRT),
# whose reference counting slows inner loops and whose initialization slows process start-up.
_COMPILER_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function for Python to call, and cache it on disk.

    The compiled function releases the GIL and cannot allocate heap memory.
    """
    dispatcher = numba.njit(nogil=True, **_COMPILER_OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):  # no writable cache directory: compile in every process
            dispatcher._cache = KernelCache(function, options_path=__file__)
    return dispatcher


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call a function, or pass it as an argument, and inline every call.

    Constant arguments remain compile-time constants. Called from Python, it runs uncompiled.
    """
    options = {**_COMPILER_OPTIONS, "forceinline": True}
    overload(function, jit_options=options, strict=False, prefer_literal=True)(
        lambda *arguments: function
    )
    return function
