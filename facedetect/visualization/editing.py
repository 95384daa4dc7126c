"""Input handling that drawing, cropping and redaction share."""

import math
from collections.abc import Container

import numpy as np
from PIL import Image

from facedetect.errors import FacedetectError
from facedetect.geometry import Face
from facedetect.io.image_decoder import load_pixels, open_image
from facedetect.io.image_reader import ImageSource, is_pillow_source, read_picture
from facedetect.io.orientation import get_exif_orientation


def load_and_get_orientation(image: Image.Image) -> int:
    """Decode a caller's Pillow image, and return the EXIF orientation that detection applies."""
    with open_image(image):
        load_pixels(image)
        return get_exif_orientation(image)


def read_upright_image(source: ImageSource, modes: Container[str]) -> Image.Image:
    """Return `source` itself if it is an upright Pillow image in one of `modes`, else a copy."""
    if (
        isinstance(source, Image.Image)
        and load_and_get_orientation(source) == 1
        and source.mode in modes
    ):
        return source
    return read_picture(source)


def convert_to_source_type(image: Image.Image, source: ImageSource) -> Image.Image | np.ndarray:
    """Return `image` as a writable array if `source` is an array, and otherwise unchanged."""
    return image if is_pillow_source(source) else np.array(image)


def check_face_box(face: Face) -> None:
    """Raise FacedetectError unless the face has a finite, non-empty box and a finite angle."""
    values = face.x, face.y, face.w, face.h, face.angle
    if not (all(map(math.isfinite, values)) and face.w > 0 and face.h > 0):
        raise FacedetectError(
            f"a face's x, y, w, h and angle must be finite, and w and h positive, got {values}"
        )
