"""The faces tracked in one video frame."""

from typing import Any, NamedTuple, Self

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.io.image_reader import ImagePlanes
from facedetect.tracking.tracker import TrackedFace
lazy from facedetect.io.video_frame import VideoFrame


class _TupleFields(NamedTuple):
    frame: int
    time: float
    faces: list[TrackedFace]


class TrackedFrame(_TupleFields):
    """The result for one frame. It unpacks as `frame, time, faces`.

    Attributes:
        frame: The frame's index, from 0.
        time: Seconds from the start of the video.
        faces: The tracked faces; when anonymizing, the hidden ones.
        width: The frame's width in pixels.
        height: The frame's height in pixels.
        kept: The ids of the tracks that anonymization left visible.
    """

    width = 0
    height = 0
    kept: tuple[int, ...] = ()

    @classmethod
    def from_frame(cls, frame: VideoFrame, faces: list[TrackedFace]) -> Self:
        """Return the result with the index, time and size of `frame`."""
        result = cls(frame.index, float(frame.time), faces)
        result.width, result.height = frame.view.size
        return result

    def _replace(self, /, **changes: Any) -> Self:
        """Return a copy with `changes`, which may also name `width`, `height` and `kept`."""
        attributes = {
            name: changes.pop(name, getattr(self, name)) for name in ("width", "height", "kept")
        }
        result = super()._replace(**changes)
        vars(result).update(attributes)
        return result

    __replace__ = _replace  # for copy.replace


def read_frame_planes(detector: Detector, frame: VideoFrame) -> ImagePlanes:
    """Convert `frame` to the planes that `detector` uses, at the lowest sufficient resolution."""
    searches = SearchConfig.from_detector(detector), detector.get_required_search()
    reduction = min(search.get_max_reduction(*frame.view.size) for search in searches if search)
    return frame.to_planes(reduction, color=detector.model.uses_color)
