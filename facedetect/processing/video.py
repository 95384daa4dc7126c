"""Tracking faces through a video file, and writing an annotated or anonymized copy."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, closing

from facedetect.anonymization.high_recall import (
    DetectorFactory,
    HighRecallDetector,
    make_high_recall_factory,
)
from facedetect.anonymization.manual_boxes import ManualBoxes
from facedetect.anonymization.redaction import DEFAULT_REDACTION_MARGIN, RedactionStyle
from facedetect.anonymization.review import ReviewWriter
from facedetect.anonymization.review_sampling import ReviewSampler
from facedetect.anonymization.video_layers import find_faces_in_all_layers
from facedetect.anonymization.video_redaction import redact_frame
from facedetect.anonymization.video_search import FrameFaces, iterate_manual_boxes, track_frame
from facedetect.detection.detector import Detector
from facedetect.errors import FacedetectError
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import StrPath
from facedetect.io.video_frame import VideoFrame
from facedetect.io.video_reader import DamagedVideoError, VideoReader
from facedetect.io.video_writer import VideoWriter
from facedetect.processing.video_crops import VideoCropWriter
from facedetect.tracking.tracked_frame import TrackedFrame
from facedetect.tracking.tracker import Tracker
from facedetect.visualization.overlay import annotate_frame


def track_video(path: StrPath, *, detector: Detector | None = None) -> Iterator[TrackedFrame]:
    """Yield the tracked faces of each frame of a video file, in order.

    Args:
        path: The video file.
        detector: Defaults to `Detector()`.

    Raises:
        FacedetectError: The file is not a video, or, after its last decodable frame, is damaged.
    """
    detector = detector or Detector()
    with closing(VideoReader(path, threads=detector.threads)) as reader:
        yield from process_video(reader, lambda *_: detector)


def annotate_video(
    path: StrPath,
    output: StrPath,
    *,
    hide: str | None = None,
    shape: str = "oval",
    margin: float = DEFAULT_REDACTION_MARGIN,
    keep: Collection[int] = (),
    landmarks: bool = False,
    detector: Detector | None = None,
    overwrite: bool = False,
) -> None:
    """Write a copy of a video file with a box on each face, or with the faces hidden.

    Args:
        path: The video file.
        output: The file to write: .mp4, .m4v, .mov or .mkv.
        hide: "blur", "mosaic" or "solid"; None draws boxes.
        shape: The shape of the redacted region: "oval" or "box".
        margin: Added to each side of a hidden face, as a fraction of its longer side.
        keep: The ids of the tracks that stay visible.
        landmarks: Whether to draw landmarks as well as boxes.
        detector: Defaults to a high-recall detector with `hide`, and to `Detector()` without.
        overwrite: Whether an existing `output` may be replaced. It never is if the call fails.

    Raises:
        FacedetectError: `path` cannot be read in full, or `output` cannot be written.
    """
    style = RedactionStyle(hide, shape, margin) if hide else None
    plain_detector = detector or Detector()
    use_high_recall = hide and not detector
    get_detector = (
        make_high_recall_factory(HighRecallDetector)
        if use_high_recall
        else lambda *_: plain_detector
    )
    with (
        OutputTransaction(overwrite=overwrite, inputs=[path]) as transaction,
        closing(VideoReader(path, threads=plain_detector.threads)) as reader,
        closing(VideoWriter.from_reader(reader, output, transaction)) as writer,
    ):
        for _ in process_video(
            reader, get_detector, writer=writer, hide=style, kept_ids=keep, landmarks=landmarks
        ):
            pass


def process_video(
    reader: VideoReader,
    face_source: DetectorFactory | ManualBoxes,
    *,
    writer: VideoWriter | None = None,
    hide: RedactionStyle | None = None,
    kept_ids: Collection[int] = (),
    review: ReviewWriter | None = None,
    crops: VideoCropWriter | None = None,
    landmarks: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
) -> Generator[TrackedFrame]:
    """Yield the faces of each frame, after writing that frame's outputs.

    Args:
        reader: The input video.
        face_source: Returns the detector for a frame size, or lists the boxes.
        writer: Receives the annotated or redacted frames. The caller closes it. It is discarded
            after a FacedetectError other than damaged input, as its frames may then be wrong.
        hide: How to redact the faces; None draws boxes.
        kept_ids: The ids of the tracks that are not redacted.
        review: Receives sample thumbnails of redacted, kept and doubtful faces.
        crops: Receives each frame's faces.
        landmarks: Whether to draw landmarks as well as boxes.
        should_stop: Polled for each frame. If it returns True, KeyboardInterrupt is raised.
    """
    # A box with id 0 belongs to no track, so it cannot be kept.
    kept_ids = set(kept_ids) - {0} if hide else set()
    sampler = ReviewSampler(review, hide) if review and hide else None
    with ExitStack() as stack:
        results: Iterator[tuple[VideoFrame, FrameFaces]]
        if isinstance(face_source, ManualBoxes):
            results = iterate_manual_boxes(reader, face_source)
        elif hide:
            search = find_faces_in_all_layers(reader, face_source, hide, should_stop)
            results = stack.enter_context(closing(search))
        else:
            tracker = Tracker(face_source(*reader.view.size))
            results = ((frame, (track_frame(frame, tracker, face_source), [])) for frame in reader)
        try:
            for frame, (faces, doubtful) in results:
                kept_faces = [face for face in faces if face.id in kept_ids]
                faces = [face for face in faces if face not in kept_faces]
                if sampler:
                    sampler.add(frame, faces, kept_faces, doubtful)
                if crops:
                    crops.write_crops(frame, faces)
                if writer and hide:
                    writer.write_frame(frame, redact_frame(frame, faces, hide, kept_faces))
                elif writer:
                    writer.write_frame(frame, annotate_frame(frame, faces, landmarks=landmarks))
                result = TrackedFrame.from_frame(frame, faces)
                result.kept = tuple(face.id for face in kept_faces)
                yield result
                if should_stop():
                    raise KeyboardInterrupt
        except FacedetectError as error:
            if writer and not isinstance(error, DamagedVideoError):
                writer.discard()
            raise
    if writer:
        writer.copy_remaining_audio()
    if crops:
        crops.remove_stale()
