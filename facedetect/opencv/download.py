"""Extracting the stock cascades from an OpenCV 4 wheel, which is downloaded but not installed.

The user's own pip downloads it, so their index, proxy and certificate settings apply.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from importlib.util import find_spec
from pathlib import Path

from facedetect.errors import FacedetectError
from facedetect.io.output_transaction import OutputConflictError, OutputTransaction

REQUIREMENT = "opencv-python-headless>=4.10,<5"
# Every wheel has the same cascades, so these do not depend on the local platform, which may have no
# wheel. pip prefers the first, a small one; the others are for a mirror of a single platform.
WHEEL_PLATFORMS = (
    "win_amd64",
    "manylinux2014_x86_64",
    "manylinux_2_28_x86_64",
    "manylinux2014_aarch64",
    "manylinux_2_28_aarch64",
    "macosx_15_0_arm64",
    "macosx_15_0_x86_64",
)
MANIFEST_NAME = "SOURCE.txt"  # the wheel's name, then the name of each extracted file, one per line
_EXTRACTED_ENTRY_PATTERN = re.compile(r"cv2/(?:data/(\w+\.xml)|(LICENSE[\w-]*\.txt))")
_ALTERNATIVE_HINT = "Debian's and Ubuntu's opencv-data package has the same files"


def find_missing_files(directory: Path) -> list[Path]:
    """Return the files of a download that are missing or empty; the manifest, if it is unusable."""
    manifest_path = directory / MANIFEST_NAME
    try:
        file_names = manifest_path.read_text("utf-8").split()[1:]
    except OSError, ValueError:
        file_names = []
    if not file_names:
        return [manifest_path]
    paths = (directory / name for name in file_names)
    return [path for path in paths if not (path.is_file() and path.stat().st_size)]


def download_cascades(directory: Path, *, overwrite: bool = False) -> list[Path]:
    """Download the cascades and their licenses into `directory`, which is created if necessary.

    Returns:
        The existing files that differ from the download and were kept; none with `overwrite`.

    Raises:
        FacedetectError: The download or a write failed. No existing file has been replaced.
    """
    kept_paths = []
    with OutputTransaction(overwrite=overwrite) as transaction:
        for path in find_missing_files(directory) or [directory / MANIFEST_NAME]:
            transaction.check_path(path)
        with tempfile.TemporaryDirectory() as temporary_directory:
            wheel_path = _download_wheel(Path(temporary_directory))
            contents = _extract_files(wheel_path)
        # The manifest is written last, so that an interrupted first download is repeated.
        contents[MANIFEST_NAME] = "\n".join([wheel_path.name, *contents, ""]).encode()
        directory.mkdir(parents=True, exist_ok=True)
        for name, data in contents.items():
            try:
                transaction.write_bytes(directory / name, data)
            except OutputConflictError:  # an edited file must not block restoring a missing one
                kept_paths.append(directory / name)
    return kept_paths


def _find_pip_command() -> list[str]:
    if find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip"]
    if program := shutil.which("pip3") or shutil.which("pip"):  # uv's and pipx's have no pip module
        return [program]
    raise FacedetectError(f"found no pip to download OpenCV 4's wheel with; {_ALTERNATIVE_HINT}")


def _download_wheel(directory: Path) -> Path:
    command = [
        *_find_pip_command(),
        "download",
        "--no-deps",
        "--only-binary=:all:",
        "--disable-pip-version-check",
        "--no-input",
        # The local interpreter does not matter either: a free-threaded one accepts no abi3 wheel.
        "--implementation=cp",
        "--python-version=3.12",
        "--abi=abi3",
        *(f"--platform={platform}" for platform in WHEEL_PLATFORMS),
        f"--dest={directory}",
        REQUIREMENT,
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode or not (wheel_path := next(directory.glob("*.whl"), None)):
        cause = result.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")
        raise FacedetectError(
            f"pip could not download OpenCV 4's wheel ({cause or 'no error message'}); check the "
            f"network and pip's settings. {_ALTERNATIVE_HINT}"
        )
    return wheel_path


def _extract_files(wheel_path: Path) -> dict[str, bytes]:
    """Return the contents of the wheel's cascades and licenses, by file name."""
    try:
        with zipfile.ZipFile(wheel_path) as archive:
            matches = filter(None, map(_EXTRACTED_ENTRY_PATTERN.fullmatch, archive.namelist()))
            contents = {match[1] or match[2]: archive.read(match[0]) for match in matches}
    except (zipfile.BadZipFile, zlib.error) as error:
        raise FacedetectError(f"{wheel_path.name}: corrupt archive: {error}") from error
    if not any(name.endswith(".xml") for name in contents):
        raise FacedetectError(f"{wheel_path.name}: contains no cascades; {_ALTERNATIVE_HINT}")
    return contents
