"""Detection on every frame of one image file."""

import os
from dataclasses import dataclass, field

from facedetect.detection.detector import SearchConfig
from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from facedetect.io.image_reader import ImageSource, iterate_frames


@dataclass(frozen=True, slots=True)
class Result:
    """The faces in one image, or the error that prevented reading it.

    Attributes:
        file: The image's path, or None if it was not given as a path.
        width: The first frame's width in pixels.
        height: The first frame's height in pixels.
        frames: The faces of each page or frame.
        error: A one-line message, or None on success.
        faces: The faces of all frames, in frame order.
    """

    file: str | None
    width: int = 0
    height: int = 0
    frames: list[list[Face]] = field(default_factory=list)
    error: str | None = None
    faces: list[Face] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "faces", [face for faces in self.frames for face in faces])


def detect_all_frames(search: SearchConfig, base_directory: str, source: ImageSource) -> Result:
    """Return the Result for `source`, whose path may be relative to `base_directory`."""
    file = source if isinstance(source, str) else None
    first_size = None
    frames = []
    try:
        for frame in iterate_frames(resolve_source(source, base_directory)):
            planes = search.read_planes(frame)
            first_size = first_size or (planes.width, planes.height)
            frames.append(search.find_faces(planes))
    except FacedetectError as error:
        return Result(file, error=str(error))
    assert first_size
    return Result(file, *first_size, frames)


def resolve_source(source: ImageSource, base_directory: str) -> ImageSource:
    """Join a path to `base_directory` if this process, a worker, has another working directory."""
    if isinstance(source, str) and os.getcwd() != base_directory:
        return os.path.join(base_directory, source)
    return source
