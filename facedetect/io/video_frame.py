"""A decoded frame, and its pixels as a player displays them: cropped, upright and square."""

from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import av
import av.filter
import numpy as np

from facedetect.io.image_reader import ImagePlanes, make_planes

LIMITED_RANGE = 1  # FFmpeg's AVCOL_RANGE_MPEG
_BT709, _UNSPECIFIED, _BT601 = 1, 2, 6  # ITU-T H.273 codes
_YUV_MATRICES = frozenset({_BT709, *range(4, 18)})
# FFmpeg's scaler rejects other matrices, such as YCgCo and ICtCp. Their samples are copied
# unconverted under their own tag, and only the conversion to RGB uses the fallback matrix.
_SCALER_MATRICES = frozendict(
    {1: "bt709", 4: "fcc", 5: "bt601", 6: "bt601", 7: "smpte240m", 9: "bt2020"}
)
_FALLBACK_MATRIX = "bt2020"
# The scaler converts these to RGB several times as fast, provided that it does not also resize.
_FAST_TO_RGB_FORMATS = "yuv420p|yuvj420p|yuv422p|yuvj422p"
_MIN_OPAQUE_ALPHA = 250  # lossy codecs and bit depth conversion do not preserve 255

type _Filter = tuple[str, str | None]  # an FFmpeg filter's name and arguments


class Layer(Enum):
    """What to read from a frame that has an alpha channel. Other frames are read as they are."""

    COMPOSITE = auto()  # the frame over black
    COLOR = auto()  # the color channels, including those of transparent pixels
    ALPHA = auto()
    INVERTED_ALPHA = auto()


_LAYER_FILTERS: frozendict[Layer, list[_Filter]] = frozendict(
    {
        Layer.COMPOSITE: [("premultiply", "inplace=1")],
        Layer.COLOR: [],
        Layer.ALPHA: [("alphaextract", None)],
        Layer.INVERTED_ALPHA: [("alphaextract", None), ("negate", None)],
    }
)


class Crop(NamedTuple):
    """The number of pixels to remove from each side of a stored frame, in FFmpeg's order."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


class ColorTags(NamedTuple):
    """A video's color space, as ITU-T H.273 codes."""

    matrix: int
    primaries: int
    transfer: int


class _ViewKey(NamedTuple):
    """Everything that a view's filters depend on."""

    stored_format: tuple[int, int, str, int, int]  # width, height, pixel format, range, matrix
    crop: Crop
    pixel_aspect: Fraction
    orientation_filters: list[_Filter]
    layer: Layer


class FrameView:
    """The conversion from stored to displayed pixels, shared by consecutive frames of one format.

    Attributes:
        size: The displayed (width, height) in pixels; also available as `width` and `height`.
        color_tags: The color space of the whole video, which its first frame determines.
        has_alpha: Whether the frames have an alpha channel that is composited.
    """

    def __init__(self, frame: av.VideoFrame, key: _ViewKey, color_tags: ColorTags | None) -> None:
        self._key = key
        self._graphs: dict[tuple[str, tuple[int, int], Layer], av.filter.Graph] = {}

        crop = key.crop
        width = frame.width - crop.left - crop.right
        height = frame.height - crop.top - crop.bottom
        self._crop_filters: list[_Filter] = []
        if any(crop) and width > 0 and height > 0:
            self._crop_filters.append(("crop", f"{width}:{height}:{crop.left}:{crop.top}:exact=1"))
        else:
            width, height = frame.width, frame.height

        if frame.colorspace in _YUV_MATRICES and not frame.format.is_rgb:
            self._matrix = frame.colorspace
        else:
            self._matrix = color_tags.matrix if color_tags else _guess_matrix(width, height)
        self.color_tags: ColorTags = color_tags or ColorTags(
            self._matrix, frame.color_primaries, frame.color_trc
        )
        self._is_yuv = not (frame.format.is_rgb or frame.format.has_palette)
        self.has_alpha = key.layer is not Layer.COLOR and (
            frame.format.has_palette
            or any(component.is_alpha for component in frame.format.components)
        )

        if key.pixel_aspect > 1:
            width = round(width * key.pixel_aspect)
        else:
            height = round(height / key.pixel_aspect)
        self._is_transposed = any(name == "transpose" for name, _ in key.orientation_filters)
        self.size = (height, width) if self._is_transposed else (width, height)
        self.width, self.height = self.size

    @classmethod
    def from_frame(
        cls,
        frame: av.VideoFrame,
        previous: FrameView | None,
        pixel_aspect: Fraction = Fraction(1),
        crop: Crop = Crop(),  # noqa: B008 (immutable)
        display_matrix: bytes | None = None,
        layer: Layer = Layer.COMPOSITE,
    ) -> FrameView:
        """Return the view of `frame`, which is `previous` unless the format has changed.

        Args:
            frame: The decoded frame.
            previous: The view of the preceding frame, or None for the first frame.
            pixel_aspect: A pixel's width over its height. Values outside [1/4, 4] count as 1.
            crop: The crop that the container states.
            display_matrix: Applies if `frame` has no display matrix of its own.
            layer: What to read if `frame` has an alpha channel.
        """
        if (frame_matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            display_matrix = bytes(frame_matrix)
        if display_matrix:
            orientation_filters = _make_orientation_filters(display_matrix)
        elif previous and not frame.key_frame:
            # An orientation in the bitstream applies until the next key frame.
            orientation_filters = previous._key.orientation_filters
        else:
            orientation_filters = []
        key = _ViewKey(
            (frame.width, frame.height, frame.format.name, frame.color_range, frame.colorspace),
            crop,
            pixel_aspect if 0.25 <= float(pixel_aspect) <= 4 else Fraction(1),
            orientation_filters,
            layer,
        )
        if previous and previous._key == key:
            return previous
        return cls(frame, key, previous.color_tags if previous else None)

    def convert_frame(
        self,
        frame: av.VideoFrame,
        pixel_format: str,
        size: tuple[int, int],
        layer: Layer | None = None,
    ) -> np.ndarray:
        """Return the displayed pixels of `frame` as a new, writable uint8 array.

        Args:
            frame: A decoded frame that has this view.
            pixel_format: "gray", "rgb24" or "yuv420p".
            size: The result's (width, height).
            layer: Overrides the view's own layer.
        """
        # The scaler rejects many tags, even when no color is converted.
        frame.colorspace = frame.color_primaries = frame.color_trc = _UNSPECIFIED
        layer = layer or self._key.layer
        if layer is Layer.COMPOSITE and self.has_alpha and self._is_opaque(frame):
            layer = Layer.COLOR  # faster, and free of the rounding error of compositing
        if (graph := self._graphs.get((pixel_format, size, layer))) is None:
            # Alpha is applied before resizing, which would mix in the transparent pixels' colors.
            layer_filters = _LAYER_FILTERS[layer] if self.has_alpha else []
            if layer_filters and frame.format.has_palette:  # FFmpeg does not insert this itself
                layer_filters = [("format", "rgba"), *layer_filters]
            filters = [
                *layer_filters,
                *self._crop_filters,
                *self._make_filters(pixel_format, *size),
            ]
            graph = self._graphs[pixel_format, size, layer] = _make_graph(frame, filters)
        graph.vpush(frame)
        pixels = graph.vpull().to_ndarray()
        # With nothing to convert, this is the decoder's buffer, which later frames refer to.
        plane = frame.planes[0]
        is_shared = 0 <= pixels.ctypes.data - plane.buffer_ptr < plane.buffer_size
        return pixels.copy() if is_shared else np.require(pixels, requirements=["C", "W"])

    def _is_opaque(self, frame: av.VideoFrame) -> bool:
        alpha = self.convert_frame(frame, "gray", self.size, Layer.ALPHA)
        return bool(alpha.min() >= _MIN_OPAQUE_ALPHA)

    def _make_filters(self, pixel_format: str, width: int, height: int) -> list[_Filter]:
        """Return the filters that resize, orient and convert a cropped frame."""
        input_matrix = _SCALER_MATRICES.get(self._matrix, _FALLBACK_MATRIX)
        output_matrix = _SCALER_MATRICES.get(self.color_tags.matrix, _FALLBACK_MATRIX)
        orientation_filters = self._key.orientation_filters
        dimensions = f"{height}:{width}" if self._is_transposed else f"{width}:{height}"
        if pixel_format == "rgb24" and self._is_yuv:
            return [
                ("scale", f"{dimensions}:flags=area"),
                ("format", _FAST_TO_RGB_FORMATS),
                *orientation_filters,
                ("scale", f"in_color_matrix={input_matrix}"),
                ("format", pixel_format),
            ]
        scale_options = {
            "gray": "out_range=full:flags=area",
            "rgb24": "flags=area",
            "yuv420p": (
                f"out_range=limited:in_color_matrix={input_matrix}:out_color_matrix={output_matrix}"
            ),
        }[pixel_format]
        scale_filter = "scale", f"{dimensions}:{scale_options}"
        if pixel_format != "yuv420p" or not (width % 2 or height % 2):
            return [scale_filter, ("format", pixel_format), *orientation_filters]
        return [
            scale_filter,
            ("format", "yuv444p"),
            *orientation_filters,
            ("pad", f"{width + width % 2}:{height + height % 2}"),
            ("fillborders", f"right={width % 2}:bottom={height % 2}:mode=smear"),
            ("format", pixel_format),
        ]


@dataclass(frozen=True, slots=True)
class VideoFrame:
    """One frame of a video. Its pixels are converted on demand."""

    index: int
    time: Fraction  # seconds from the start of the video
    duration: Fraction  # seconds
    decoded: av.VideoFrame
    view: FrameView

    def to_planes(self, reduction: float = 1, *, color: bool = False) -> ImagePlanes:
        """Return the planes to search: gray, and optionally chroma.

        They have half the frame's size if `reduction`, the maximum downscaling, is 2 or more.
        """
        width, height = size = self.view.size
        if 2 <= reduction <= min(size):
            size = width // 2, height // 2
        pixels = self.view.convert_frame(self.decoded, "rgb24" if color else "gray", size)
        return make_planes(pixels, width, height)

    def to_rgb(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """Return a (height, width, 3) uint8 array, resized to `size` (width, height) if given."""
        return self.view.convert_frame(self.decoded, "rgb24", size or self.view.size)

    def to_yuv(self) -> np.ndarray:
        """Return limited-range YUV 4:2:0 with even dimensions, which every browser plays.

        The uint8 array has shape (height * 3 / 2, width): the Y plane, then U, then V.
        """
        return self.view.convert_frame(self.decoded, "yuv420p", self.view.size)

    def has_translucent_pixels(self) -> bool:
        """Return whether any pixel is neither opaque nor fully transparent."""
        if not self.view.has_alpha:
            return False
        alpha = self.view.convert_frame(self.decoded, "gray", self.view.size, Layer.ALPHA)
        return bool(((alpha > 0) & (alpha < _MIN_OPAQUE_ALPHA)).any())


def split_yuv_planes(yuv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of a `to_yuv` array: luma (height, width), chroma (2, height / 2, width / 2)."""
    height, width = len(yuv) * 2 // 3, yuv.shape[1]
    return yuv[:height], yuv[height:].reshape(2, height // 2, width // 2)


@cache
def is_convertible(pixel_format: str) -> bool:
    """Return whether FFmpeg's scaler accepts `pixel_format` as input."""
    if pixel_format.startswith("yaf32"):  # reported as supported, but aborts the process
        return False
    try:
        av.VideoFrame(16, 16, pixel_format).reformat(8, 8, "gray")
    except av.FFmpegError, NotImplementedError:
        return False
    return True


def make_letterbox_graph(frame: av.VideoFrame, width: int, height: int) -> av.filter.Graph:
    """Return a graph that scales frames like `frame` to fit the size, centered on black."""
    scale_options = f"{width}:{height}:force_original_aspect_ratio=decrease:force_divisible_by=2"
    return _make_graph(frame, [("scale", scale_options), ("pad", f"{width}:{height}:-1:-1")])


def _guess_matrix(width: int, height: int) -> int:
    """Return the matrix that players assume for untagged video: BT.709 above SD sizes."""
    return _BT709 if max(width, height) >= 1280 or min(width, height) > 576 else _BT601


def _make_orientation_filters(display_matrix: bytes) -> list[_Filter]:
    """Return the filters that apply a display matrix, to the nearest multiple of 90 degrees."""
    # The stored pixel (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(display_matrix, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        direction = (1 if c < 0 else 0) | (2 if b < 0 else 0)
        return [("transpose", str(direction))]
    return [(name, None) for name, sign in (("hflip", a), ("vflip", d)) if sign < 0]


def _make_graph(frame: av.VideoFrame, filters: list[_Filter]) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.threads = 1  # the decoder's and the encoder's threads occupy the other cores
    buffer_options = (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )
    chain = [("buffer", buffer_options), *filters, ("buffersink", None)]
    graph.link_nodes(*(graph.add(name, arguments) for name, arguments in chain)).configure()
    return graph
