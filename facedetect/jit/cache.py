"""The disk cache of compiled kernels."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_DIGEST_BYTES = hashlib.sha256().digest_size


class KernelCache(FunctionCache):
    """A disk cache that, unlike numba's, detects corruption and edits to other source files.

    Each specialization of a kernel has one file: a digest, then the compiled code. The digest
    covers that code and everything it was compiled from, so a stale, corrupt or partly written
    file is a cache miss.

    Args:
        function: The Python function of the kernel.
        options_path: The source file that sets the compiler options; editing it invalidates the
            cache.
    """

    def __init__(self, function: Callable[..., Any], options_path: str) -> None:
        super().__init__(function)
        self._options_path = options_path

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compilation result for `signature`, or None on a miss."""
        # The base class first loads the whole compiler, which takes longer than importing numba.
        with suppress(OSError):
            content = self._get_path(signature, context.codegen()).read_bytes()
            digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if digest == self._compute_digest(signature, payload):
                return self._impl.rebuild(context, pickle.loads(payload))
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store the compilation result for `signature`."""
        if self._impl.check_cachable(compiled):
            payload = dumps(self._impl.reduce(compiled))
            with suppress(OSError):  # on a full disk this run succeeds and the next recompiles
                self._impl.locator.ensure_cache_path()
                path = self._get_path(signature, compiled.codegen)
                path.write_bytes(self._compute_digest(signature, payload) + payload)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        key = hashlib.sha256(repr(self._index_key(signature, codegen)).encode()).hexdigest()
        return Path(self.cache_path, f"{self._impl.filename_base}.{key[:16]}.nbc")

    def _compute_digest(self, signature: Any, payload: bytes) -> bytes:
        package = self._py_func.__module__.partition(".")[0]
        inputs = (
            numba.__version__,
            np.__version__,
            _hash_file(__file__),
            _hash_file(self._options_path),
            list(_iterate_dependencies((self._py_func, *signature), package, set())),
        )
        return hashlib.sha256(repr(inputs).encode() + payload).digest()


def _iterate_dependencies(value: Any, package: str, visited: set[FunctionType]) -> Iterator[Any]:
    """Yield the constants, field names and code that compiling `value` depends on, recursively.

    Only functions defined in `package` are followed. Annotations are never evaluated: they do not
    affect the compiled code, and may name a lazy import.
    """
    value = getattr(value, "py_func", value)  # unwrap a kernel that another kernel calls
    children: Iterable[Any] = ()
    if isinstance(value, FunctionType):
        if value not in visited and value.__module__.partition(".")[0] == package:
            visited.add(value)
            # Hash the whole file, since it may also define the function's LLVM lowering.
            yield _hash_file(value.__code__.co_filename)
            children = value.__code__, value.__defaults__, *_get_referenced_values(value)
    elif isinstance(value, CodeType):  # its file may have been edited since it was imported
        yield value.co_code, value.co_names
        children = value.co_consts
    elif isinstance(value, tuple | numba.types.BaseTuple):
        yield getattr(value, "fields", None), getattr(value, "_fields", None)
        children = value
    elif isinstance(value, type):
        yield value.__name__
        children = getattr(value, "_fields", None), *getattr(value, "_field_defaults", {}).values()
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, int | float | str | slice | np.generic | np.dtype):
        yield value
    for child in children:
        yield from _iterate_dependencies(child, package, visited)


def _get_referenced_values(function: FunctionType) -> list[Any]:
    """Return a function's closure values, and the globals and module attributes that it names."""
    code_objects = [function.__code__]
    for code in code_objects:
        code_objects += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    names = [name for code in code_objects for name in code.co_names]
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    for module in [value for value in values if isinstance(value, ModuleType)]:
        values += [vars(module)[name] for name in names if name in vars(module)]
    return values


@cache
def _hash_file(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


@cache
def _announce_compilation() -> None:
    """Explain the delay once per process, if standard error is a terminal."""
    if sys.stderr and sys.stderr.isatty():
        print("facedetect: compiling for this processor; this happens once", file=sys.stderr)
