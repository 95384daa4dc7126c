"""Selection of the boxes in a video that appear on the review sheets."""

import math
from collections.abc import Sequence

from PIL import Image

from facedetect.anonymization.gap_filling import compute_center_offset
from facedetect.anonymization.redaction import RedactionStyle
from facedetect.anonymization.review import DOUBTFUL, HIDDEN, KEPT, ReviewTile, ReviewWriter
from facedetect.geometry import Face
from facedetect.io.video_frame import VideoFrame
from facedetect.tracking.tracker import TrackedFace

_SAMPLE_INTERVAL_SECONDS = 2.0  # between tiles of one track, or of one doubtful position


class ReviewSampler:
    """Adds a tile of each track, and of each doubtful position, to `review` every few seconds."""

    def __init__(self, review: ReviewWriter, style: RedactionStyle) -> None:
        self._review = review
        self._style = style
        self._sample_times: dict[int, float] = {}  # by track id
        self._doubtful_samples: list[tuple[float, Face]] = []  # (time, box)

    def add(
        self,
        frame: VideoFrame,
        hidden: Sequence[TrackedFace],
        kept: Sequence[TrackedFace],
        doubtful: Sequence[Face],
    ) -> None:
        """Sample the boxes of `frame`, which must not be redacted yet."""
        time = float(frame.time)
        self._expire_samples(time)
        samples: list[tuple[str, Face, int]] = []  # (kind, box, track id)
        for kind, faces in (HIDDEN, hidden), (KEPT, kept):
            for face in faces:
                if not face.missed and face.id not in self._sample_times:
                    self._sample_times[face.id] = time
                    samples.append((kind, face, face.id))
        for box in doubtful:
            is_covered = any(self._style.covers(face, box) for face in (*hidden, *kept))
            if not is_covered and not self._is_recently_sampled(box):
                self._doubtful_samples.append((time, box))
                samples.append((DOUBTFUL, box, 0))
        if samples:
            image = Image.fromarray(frame.to_rgb())
            self._review.add(
                ReviewTile.from_image(kind, image, box, track_id, frame=frame.index)
                for kind, box, track_id in samples
            )

    def _expire_samples(self, time: float) -> None:
        self._sample_times = {
            track_id: sample_time
            for track_id, sample_time in self._sample_times.items()
            if time - sample_time < _SAMPLE_INTERVAL_SECONDS
        }
        self._doubtful_samples = [
            (sample_time, box)
            for sample_time, box in self._doubtful_samples
            if time - sample_time < _SAMPLE_INTERVAL_SECONDS
        ]

    def _is_recently_sampled(self, box: Face) -> bool:
        """Return whether a recent sample is near `box` and has more than half its score."""
        return any(
            box.score < 2 * sample.score
            and math.hypot(*compute_center_offset(box, sample)) < box.h / 2
            for _, sample in self._doubtful_samples
        )
