"""EXIF orientation: the transform from an image as it is stored to the upright image."""

from PIL import ExifTags, Image

from facedetect.geometry import Face

_UPRIGHT_TRANSPOSES = {  # orientations 5 to 8 exchange width and height
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_XMP_KEYS = frozenset({"xmp", "XML:com.adobe.xmp"})


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, from 1 (upright) to 8.

    Load a TIFF first: Pillow applies its orientation on loading, and then removes the tag.
    """
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        if orientation in _UPRIGHT_TRANSPOSES and not _XMP_KEYS.isdisjoint(image.info):
            # Pillow falls back to XMP's orientation, which browsers and OpenCV ignore.
            without_xmp = Image.Image()
            without_xmp.info = {key: image.info[key] for key in image.info.keys() - _XMP_KEYS}
            orientation = without_xmp.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show an image with damaged EXIF as it is stored
        return 1
    return int(orientation) if orientation in _UPRIGHT_TRANSPOSES else 1


def transpose_upright(image: Image.Image, orientation: int) -> Image.Image:
    """Return an upright copy, or `image` itself if `orientation` is 1."""
    return image if orientation == 1 else image.transpose(_UPRIGHT_TRANSPOSES[orientation])


def map_to_stored_image(face: Face, orientation: int, stored_size: tuple[int, int]) -> Face:
    """Map a face's box and angle from upright to stored coordinates. Landmarks are dropped."""
    x, y, w, h, angle = face.x, face.y, face.w, face.h, face.angle
    if orientation >= 5:
        x, y = y, x
        w, h = h, w
        angle = 90 - angle
    if orientation in (2, 3, 7, 8):
        x = stored_size[0] - x - w
        angle = -angle
    if orientation in (3, 4, 6, 7):
        y = stored_size[1] - y - h
        angle = 180 - angle
    return Face(x, y, w, h, face.score, angle)
