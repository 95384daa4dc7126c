"""Saving the faces in a video's frames as image files."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

from PIL import Image

from facedetect.geometry import Face
from facedetect.io.file_series import FileSeries
from facedetect.io.image_writer import encode_image
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.paths import create_directory
from facedetect.io.video_frame import VideoFrame
from facedetect.tracking.tracker import TrackedFace


class VideoCropWriter(FileSeries):
    """Writes one JPEG file for each face in each frame.

    Args:
        directory: The output directory, which is created if it is missing.
        video_path: The input file, whose name is the prefix of each crop's name.
        crop: Returns the crop of a face, given the whole frame.
        transaction: The run's transaction, which decides whether earlier crops are replaced.
    """

    def __init__(
        self,
        directory: str,
        video_path: str,
        crop: Callable[[Image.Image, Face], Image.Image],
        transaction: OutputTransaction,
    ) -> None:
        self._prefix = os.path.basename(video_path)
        self._crop = crop
        pattern = re.compile(re.escape(self._prefix) + r"-frame\d+-id\d+(-\d+)?\.jpg")
        super().__init__(directory, pattern, transaction)
        create_directory(directory)

    def write_crops(self, frame: VideoFrame, faces: Sequence[TrackedFace]) -> None:
        """Save the faces of `frame`, except those whose box is only a prediction."""
        if not (detected_faces := [face for face in faces if not face.missed]):
            return
        image = Image.fromarray(frame.to_rgb())
        id_counts = Counter[int]()  # a --faces file may give several boxes the same id
        for face in detected_faces:
            id_counts[face.id] += 1
            suffix = f"-{id_counts[face.id]}" if id_counts[face.id] > 1 else ""
            name = f"{self._prefix}-frame{frame.index:06}-id{face.id}{suffix}.jpg"
            self.write(name, encode_image(self._crop(image, face), "JPEG"))
