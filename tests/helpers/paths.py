"""Locations in the repository that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
ASTRONAUT_PATH = REPOSITORY_ROOT / "docs" / "astronaut.jpg"
TEST_DATA_DIRECTORY = REPOSITORY_ROOT / "tests" / "data"
