from typing import NamedTuple

import pytest
from hypothesis import settings
from PIL import Image

from facedetect.cli import main
from tests.helpers.paths import ASTRONAUT_PATH, REPOSITORY_ROOT

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


class CliResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys):
    """A function that runs `facedetect` in this process with the given arguments."""

    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        return CliResult(status, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def shared_data():
    """The directory of research data beside the checkout; tests that need it skip without it."""
    directory = REPOSITORY_ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the research data is not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def astronaut():
    """The path of a 512x512 portrait with one face, centered near (224, 118)."""
    return ASTRONAUT_PATH


@pytest.fixture(scope="session")
def tight_crop(astronaut):
    """That face in grayscale, cropped tighter than its own box."""
    return Image.open(astronaut).convert("L").crop((182, 78, 268, 164))
