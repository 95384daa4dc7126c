"""Compiled SIMD operations match their Python definitions."""

import re

import numpy as np
import pytest

from facedetect.jit.decorators import kernel
from facedetect.jit.simd import (
    TRANSPOSE_WIDTH,
    VECTOR_WIDTH,
    allocate_on_stack,
    load,
    load_strided,
    load_transposed,
    reduce_sum,
    store,
)
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.processes import make_environment, run_python


@kernel
def copy_transposed(array, offsets, out):
    loaded = load_transposed(array, 3, offsets)
    for k in range(TRANSPOSE_WIDTH):
        store(out, k * VECTOR_WIDTH, loaded[k])


def test_load_transposed():
    array = np.arange(1000, dtype=np.uint16)
    offsets = np.random.default_rng(0).integers(0, 900, VECTOR_WIDTH, np.uint32)
    copy_transposed(array, offsets, out := np.zeros((TRANSPOSE_WIDTH, VECTOR_WIDTH), np.uint16))
    assert np.array_equal(out, load_transposed(array, 3, offsets))


@kernel
def copy_strided(array, out):
    store(out[0], 0, load_strided(array, 5, 1))
    store(out[1], 0, load_strided(array, 5, 2))
    store(out[2], 0, load_strided(array, 5, 3))
    store(out[3], 0, load_strided(array, 5, 4))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
def test_load_strided(dtype):
    array = np.arange(200, dtype=dtype)
    copy_strided(array, out := np.zeros((4, VECTOR_WIDTH), dtype))
    assert np.array_equal(out, 5 + np.outer([1, 2, 3, 4], np.arange(VECTOR_WIDTH)))
    assert np.array_equal(out, [load_strided(array, 5, stride) for stride in (1, 2, 3, 4)])


@kernel
def reverse_via_stack(array):
    first, second = allocate_on_stack(np.int16, 40), allocate_on_stack(np.int16, 40)
    for index in range(len(first)):
        first[index] = array[39 - index]
        second[index] = -1
    store(array, 0, load(first, 8, VECTOR_WIDTH))


def test_stack_arrays_do_not_overlap():
    reverse_via_stack(array := np.arange(40, dtype=np.int16))
    assert array.tolist() == [*range(31, -1, -1), *range(32, 40)]


@kernel
def sum_vector(array):
    return reduce_sum(load(array, 0, VECTOR_WIDTH))


def test_reduce_sum_rounds_as_its_python_definition():
    for values in np.random.default_rng(0).normal(size=(20, VECTOR_WIDTH)).astype(np.float32):
        assert sum_vector(values) == reduce_sum(values) == pytest.approx(values.sum(), abs=1e-5)


@pytest.mark.parametrize("directory, min_test_count", [("imaging", 1), ("detection", 3)])
def test_kernels_pass_their_reference_tests_without_jit(directory, min_test_count):
    result = run_python(
        *("-m", "pytest", "-rp", "-p", "no:cacheprovider"),
        *("-m", "also_without_jit", f"tests/{directory}"),
        environment=make_environment(NUMBA_DISABLE_JIT="1"),
        cwd=REPOSITORY_ROOT,
    )
    assert result.returncode == 0, result.stdout
    passed_tests = set(re.findall(r"^PASSED \S+::\w+", result.stdout, re.MULTILINE))
    assert len(passed_tests) >= min_test_count, result.stdout
