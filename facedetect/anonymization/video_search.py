"""Finding the faces to hide in each frame of a video."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count

from facedetect.anonymization.gap_filling import HOLD_SECONDS, MAX_GAP_SECONDS, TrackGapFiller
from facedetect.anonymization.high_recall import DetectorFactory
from facedetect.anonymization.manual_boxes import ManualBoxes, ManualBoxIterator
from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from facedetect.io.video_frame import VideoFrame
from facedetect.io.video_reader import VideoReader
from facedetect.tracking.tracked_frame import read_frame_planes
from facedetect.tracking.tracker import TrackedFace, Tracker

_MIN_FRAME_RATE = 10  # per second; the gaps in a slower video last as many frames as at this rate

type FrameFaces = tuple[list[TrackedFace], list[Face]]  # a frame's faces, and its doubtful boxes


def track_frame(
    frame: VideoFrame, tracker: Tracker, get_detector: DetectorFactory
) -> list[TrackedFace]:
    """Return the faces in `frame`, tracked with the detector for its size."""
    tracker.detector = get_detector(*frame.view.size)
    return tracker.update_planes(read_frame_planes(tracker.detector, frame))


def iterate_manual_boxes(
    video: VideoReader, manual_boxes: ManualBoxes
) -> Iterator[tuple[VideoFrame, FrameFaces]]:
    """Yield each frame with its listed boxes. A box without an id gets one above the highest."""
    new_ids = count(max((listed.id or 0 for listed in manual_boxes.faces), default=0) + 1)
    faces = [listed._replace(id=listed.id or next(new_ids)) for listed in manual_boxes.faces]
    box_iterator = ManualBoxIterator(replace(manual_boxes, faces=faces), video.name)
    for frame in video:
        boxes = box_iterator.get_next_boxes(frame.view.size)
        yield frame, ([TrackedFace.from_face(box.face, box.id or 0) for box in boxes], [])
    box_iterator.finish()


def find_faces_to_hide(
    video: VideoReader, get_detector: DetectorFactory, is_stopped: Callable[[], bool]
) -> Iterator[FrameFaces]:
    """Yield each frame's boxes to hide and doubtful boxes, reading MAX_GAP_SECONDS ahead.

    Raises:
        KeyboardInterrupt: `is_stopped` returned True.
    """
    frame_rate = max(float(video.frame_rate), _MIN_FRAME_RATE)
    gap_filler = TrackGapFiller(
        *video.view.size,
        gap=round(MAX_GAP_SECONDS * frame_rate),
        hold=round(HOLD_SECONDS * frame_rate),
    )
    tracker = Tracker(get_detector(*video.view.size), spread=1, memory=gap_filler.gap)
    doubtful_queue: deque[list[Face]] = deque()

    def iterate_readable_frames() -> Iterator[VideoFrame]:
        with suppress(FacedetectError):  # the output's decoder reports damage when it reaches it
            yield from video

    def iterate_tracked_faces() -> Iterator[list[TrackedFace]]:
        for frame in iterate_readable_frames():
            if is_stopped():  # returning would release frames whose gaps are not filled yet
                raise KeyboardInterrupt
            faces = track_frame(frame, tracker, get_detector)
            gap_filler.frame_size = frame.view.size
            if tracker.transition_length:
                gap_filler.start_shot(tracker.transition_length)
            doubtful_queue.append(tracker.get_doubtful_faces())
            yield faces

    filled_frames = gap_filler.fill_gaps(iterate_tracked_faces())
    return ((faces, doubtful_queue.popleft()) for faces in filled_frames)
