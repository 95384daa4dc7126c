"""Processing one image file, from detection to the encoded bytes of its outputs.

Workers only encode, and one process writes. A worker that dies therefore leaves no partial file,
and the check that no input is overwritten sees the same files as the user.
"""

from __future__ import annotations  # otherwise the field types would resolve the lazy imports

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from PIL import Image

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.detection.result import Result, detect_all_frames, resolve_source
from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from facedetect.io.image_reader import ImageSource, iterate_frames, read_picture
lazy from facedetect.anonymization.image_redaction import ImageRedactor
lazy from facedetect.anonymization.image_search import FrameBoxes, get_manual_frames, search_frames
lazy from facedetect.anonymization.manual_boxes import ManualBoxes
lazy from facedetect.anonymization.redaction import RedactionStyle
lazy from facedetect.anonymization.review import ReviewTile
lazy from facedetect.io.image_writer import encode_frames, encode_image
lazy from facedetect.visualization.cropping import crop_face, select_best_face
lazy from facedetect.visualization.drawing import draw_faces

_UNNAMED_SOURCE = "image data"  # what messages call an image that has no path


class ImageTask(NamedTuple):
    """One image to process."""

    source: ImageSource
    manual_boxes: ManualBoxes | None = None  # used in place of detection


class ProcessedImage(NamedTuple):
    """The result for one image, with its encoded outputs."""

    result: Result
    input_format: str = ""  # the input's Pillow format
    encoded_image: bytes = b""  # the annotated or redacted image
    crops: tuple[bytes, ...] = ()
    tiles: tuple[ReviewTile, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ImageProcessor:
    """A picklable function from an ImageTask to a ProcessedImage. Errors go in the result."""

    detector: Detector
    base_directory: str  # the directory that relative paths start from
    face_selection: str | None = None  # "best" or "biggest", to select a single face
    encodes_output: bool = False  # whether to encode an output image
    output_format: str | None = None  # of the output image; None for the input's
    redaction_style: RedactionStyle | None = None  # None draws boxes
    review: bool = False  # whether to make review tiles
    scores: bool = False  # whether to draw scores
    landmarks: bool = False  # whether to draw landmarks
    crop: bool = False  # whether to encode a crop of each face
    align: bool = False  # this and the following are arguments of crop_face
    margin: float | None = None
    size: tuple[int, int] | None = None

    def __call__(self, task: ImageTask) -> ProcessedImage:
        file = task.source if isinstance(task.source, str) else None
        source = resolve_source(task.source, self.base_directory)
        try:
            if task.manual_boxes:
                frames = get_manual_frames(task.manual_boxes, source, file or _UNNAMED_SOURCE)
            elif self.redaction_style:
                frames = search_frames(self.detector, source)
            else:
                search = SearchConfig.from_detector(self.detector)
                return self._annotate_image(
                    source, detect_all_frames(search, self.base_directory, task.source)
                )
            result = Result(file, *frames[0].size, [frame.faces for frame in frames])
            if self.redaction_style:
                detector = None if task.manual_boxes else self.detector
                redactor = ImageRedactor(
                    self.redaction_style,
                    detector,
                    self.output_format,
                    (file or "-") if self.review else None,
                )
                return self._redact_image(source, result, frames, redactor)
            return self._annotate_image(source, result)
        except FacedetectError as error:
            return ProcessedImage(Result(file, error=str(error)))

    def _redact_image(
        self, source: ImageSource, result: Result, frames: list[FrameBoxes], redactor: ImageRedactor
    ) -> ProcessedImage:
        input_format, data = self._encode_output(redactor.redact_frames(source, frames), result)
        result = replace(result, frames=redactor.frame_faces)
        return ProcessedImage(result, input_format, data, tiles=tuple(redactor.tiles))

    def _annotate_image(self, source: ImageSource, result: Result) -> ProcessedImage:
        """Draw and crop the faces of `result`, as far as the options ask for that."""
        if result.faces and self.face_selection:
            result = replace(result, frames=self._select_single_face(result))
        if result.error or not (self.encodes_output or self.crop and result.faces):
            return ProcessedImage(result)
        crops: list[bytes] = []

        def iterate_annotated_frames() -> Iterator[Image.Image]:
            for frame, faces in zip(iterate_frames(source), result.frames, strict=True):
                image = read_picture(frame)
                if self.crop:
                    crops.extend(self._encode_crop(image, face) for face in faces)
                if self.encodes_output:
                    input_format = image.format
                    image = draw_faces(image, faces, scores=self.scores, landmarks=self.landmarks)
                    image.format = input_format
                yield image

        input_format, data = self._encode_output(iterate_annotated_frames(), result)
        return ProcessedImage(result, input_format, data, tuple(crops))

    def _select_single_face(self, result: Result) -> list[list[Face]]:
        if (
            self.face_selection == "best"
        ):  # a thumbnail shows the first frame, so prefer an early face
            earliest_faces = next(filter(None, result.frames))
            selected = select_best_face(earliest_faces, result.width, result.height)
        else:
            selected = max(result.faces, key=lambda face: face.w * face.h)
        return [[face for face in faces if face is selected] for faces in result.frames]

    def _encode_crop(self, image: Image.Image, face: Face) -> bytes:
        crop = crop_face(
            image,
            face,
            margin=self.margin,
            size=self.size,
            upright=self.detector.any_angle,
            align=self.align,
        )
        return encode_image(crop, "JPEG" if image.format == "JPEG" else "PNG")

    def _encode_output(self, images: Iterator[Image.Image], result: Result) -> tuple[str, bytes]:
        """Consume `images`, and return the input's format and any output image's bytes."""
        try:
            first_image = next(images)
            input_format = first_image.format or "PNG"
            output_format = self.output_format or input_format
            if not self.encodes_output:
                deque(images, maxlen=0)
                return input_format, b""
            if len(result.frames) == 1:
                return input_format, encode_image(first_image, output_format)
            return input_format, encode_frames(chain([first_image], images), output_format)
        except FacedetectError:
            raise
        except (OSError, ValueError, RuntimeError) as error:  # for example, too wide for WebP
            raise FacedetectError(
                f"{result.file or _UNNAMED_SOURCE}: cannot encode the output: {error}"
            ) from error
