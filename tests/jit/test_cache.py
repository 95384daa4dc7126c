"""A cached kernel is reused exactly when it is intact and up to date."""

import shutil

import pytest

from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.processes import make_environment, run_python

EXAMPLE_MODULES = {
    "constants": "import numpy as np\nGAIN = 2\nTABLE = np.array([5, 6])\nSHIFT = 0\n",
    "records": "from collections import namedtuple\nPair = namedtuple('Pair', 'a b')\n",
    "features": """
from facedetect.jit.decorators import inlined
from example import constants
lazy from example.records import Pair

@inlined
def increment(x: Pair) -> Pair:
    return x + 1 + constants.SHIFT

@inlined
def negate(x):
    return -x
""",
    "reader": "def read_value():\n    return 3\n",
    "scan": """
from facedetect.jit.decorators import kernel
from example.constants import GAIN, TABLE
from example.reader import read_value
lazy from example.records import Pair

def make_scan(feature):
    @kernel
    def scan(pair: Pair) -> int:
        return feature(pair.a) * GAIN + TABLE[0]
    return scan
""",
}
PROGRAM = """
from example import features, records, scan
for feature in features.increment, features.negate:
    compiled = scan.make_scan(feature)
    print(compiled(records.Pair(10, 20)), "cached" if compiled.stats.cache_hits else "compiled")
"""


@pytest.fixture
def run_kernels(tmp_path):
    """A function that runs two specializations of an example kernel in a new process.

    Both are already cached. They use a copy of `facedetect.jit` in `tmp_path` that tests may edit.
    """

    def run_program(preamble=""):
        environment = make_environment(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        result = run_python("-B", "-c", preamble + PROGRAM, environment=environment, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return " ".join(result.stdout.split())

    shutil.copytree(
        REPOSITORY_ROOT / "facedetect/jit",
        tmp_path / "facedetect/jit",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (tmp_path / "facedetect/__init__.py").touch()
    (tmp_path / "example").mkdir()
    for name, source in EXAMPLE_MODULES.items():
        (tmp_path / f"example/{name}.py").write_text(source)
    assert run_program() == "27 compiled -15 compiled"
    return run_program


def replace_in_file(path, old, new):
    source = path.read_text(encoding="utf-8")
    assert old in source
    path.write_text(source.replace(old, new), encoding="utf-8")


def test_edit_recompiles_only_the_dependent_kernels(tmp_path, run_kernels):
    for module, old, new, expected in [
        ("reader", "3", "4", "27 cached -15 cached"),
        ("features", "x + 1", "x + 2", "29 compiled -15 compiled"),
        ("constants", "GAIN = 2", "GAIN = 3", "41 compiled -25 compiled"),
        ("constants", "[5, 6]", "[7, 6]", "43 compiled -23 compiled"),
        ("constants", "SHIFT = 0", "SHIFT = 1", "46 compiled -23 cached"),
        ("records", "a b", "b a", "76 compiled -53 compiled"),
    ]:
        replace_in_file(tmp_path / f"example/{module}.py", old, new)
        assert run_kernels() == expected


def test_changing_compiler_options_recompiles_every_kernel(tmp_path, run_kernels):
    decorators_path = tmp_path / "facedetect/jit/decorators.py"
    replace_in_file(decorators_path, '"error_model": "numpy"', '"error_model": "python"')
    assert run_kernels() == "27 compiled -15 compiled"
    assert run_kernels() == "27 cached -15 cached"


def test_evaluating_deferred_annotations_keeps_the_cache_valid(run_kernels):
    preamble = (
        "from example import features, scan\n"
        "assert features.increment.__annotations__['x'] is scan.Pair\n"
    )
    assert run_kernels(preamble) == "27 cached -15 cached"


def test_corrupt_cache_is_rebuilt(tmp_path, run_kernels):
    for corrupt in (
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: content[:500] + bytes([content[500] ^ 1]) + content[501:],
    ):
        for path in (tmp_path / "cache").glob("*/*"):
            path.write_bytes(corrupt(path.read_bytes()))
        assert run_kernels() == "27 compiled -15 compiled"
    assert run_kernels() == "27 cached -15 cached"
