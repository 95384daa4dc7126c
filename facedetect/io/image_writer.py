"""Encoding of images with their color profile and transparency, and no other metadata."""

import io
import struct
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin
lazy from PIL.TiffImagePlugin import AppendingTiffWriter
lazy from pillow_heif import register_heif_opener

from facedetect.io.color_profiles import WIDE_GAMUTS, convert_to_srgb, make_icc_profile
from facedetect.io.gif_encoder import (
    compute_delays,
    encode_transparent_gif,
    pack_pixels,
    quantize_image,
)
from facedetect.io.high_bit_depth import WHITE_LEVEL_KEY, encode_16_bit
from facedetect.io.image_formats import IMAGE_FORMATS, MAX_PIXELS, list_suffixes
from facedetect.io.image_reader import composite_on_white

_MAX_TIFF_BYTES = 2**30
_PAGE_DURATION_MS = 1000  # in an animation made of pages
_MAX_LOOP_COUNT = 65535
_PRESERVED_COLORS_KEY = "preserved_colors"


def encode_image(image: Image.Image, format_name: str) -> bytes:
    """Return the bytes of a file that contains `image`.

    Args:
        image: In one of the modes that `read_picture` returns.
        format_name: A key of IMAGE_FORMATS.
    """
    white_level = image.info.get(WHITE_LEVEL_KEY)
    image, options = _prepare_image(image, format_name)
    if white_level and format_name in ("PNG", "TIFF"):
        return encode_16_bit(image, white_level, format_name, options)
    buffer = io.BytesIO()
    image.save(buffer, format_name, **options)
    return buffer.getvalue()


def encode_frames(images: Iterable[Image.Image], format_name: str) -> bytes:
    """Like `encode_image`, for pages or an animation.

    Raises:
        ValueError: If the format cannot store these frames, or they are too large in total.
    """
    if not IMAGE_FORMATS[format_name].supports_frames:
        raise ValueError(
            f"it has several frames, and {format_name} holds one; "
            f"choose from {list_suffixes(multi_frame_only=True)}"
        )
    if format_name == "TIFF":
        return _encode_tiff_pages(images)
    frames, durations, options = _prepare_frames(images, format_name)
    if options.get("default_image"):  # an APNG's first image, which is not part of the animation
        del durations[0]
        if format_name != "PNG":
            del frames[0]
    if format_name == "GIF":
        delays = compute_delays(durations)
        frames = [frames[index] for index in delays]
        durations = list(delays.values())
        if any("transparency" in frame.info for frame in frames):
            return encode_transparent_gif(frames, durations, options["loop"])
    elif format_name != "PNG":
        # End times are rounded, not durations, so that the errors do not accumulate.
        end_times = map(round, accumulate(durations, initial=0))
        durations = [end - start for start, end in pairwise(end_times)]
    elif len({frame.mode for frame in frames}) > 1:
        frames = [frame.convert("RGBA") for frame in frames]  # Pillow's choice may lack alpha
    options["duration"] = durations if len(frames) > 1 else durations[0]
    buffer = io.BytesIO()
    frames[0].save(buffer, format_name, save_all=True, append_images=frames[1:], **options)
    return buffer.getvalue()


def preserve_palette(image: Image.Image) -> None:
    """Record the current colors, so that those an edit adds do not displace them in a GIF."""
    if image.getcolors(256):
        image.info[_PRESERVED_COLORS_KEY] = np.unique(pack_pixels(image))


def _prepare_image(image: Image.Image, format_name: str) -> tuple[Image.Image, dict[str, Any]]:
    """Return the image in a mode that the format supports, and Pillow's options for saving it."""
    image_format = IMAGE_FORMATS[format_name]
    info = image.info
    profile = info.get("icc_profile")
    color_codes = info.get("nclx_profile", {})
    is_wide_gamut = color_codes.get("color_primaries") in WIDE_GAMUTS
    if is_wide_gamut and image.mode.startswith("RGB") and not profile and format_name != "HEIF":
        profile = make_icc_profile(color_codes["color_primaries"])
    if "RGBA" not in image_format.modes:
        image = composite_on_white(image)
    is_mode_supported = image.mode in image_format.modes.split()
    if not is_mode_supported or (profile and not image_format.supports_icc_profile):
        image = convert_to_srgb(image, profile)
        profile = None

    options = {**image_format.save_options, "icc_profile": profile}
    if all(0 < dpi < 65536 for dpi in info.get("dpi", [0])):
        options["dpi"] = info["dpi"]
    if format_name == "GIF":
        image = quantize_image(image, info.get(_PRESERVED_COLORS_KEY))
    elif format_name == "WEBP" and info.get("lossless"):
        # In lossless mode, `quality` is the compression effort.
        options |= {"lossless": True, "exact": True, "quality": 50}
    elif format_name == "PNG":
        options["pnginfo"] = _make_png_color_chunks(info)
    elif format_name == "HEIF":
        register_heif_opener()
        if color_codes:
            options["color_primaries"] = color_codes["color_primaries"]
            options["transfer_characteristics"] = color_codes["transfer_characteristics"]
            options["nclx_profile"] = None  # the input's matrix and range are not the output's
    return image, options


def _prepare_frames(
    images: Iterable[Image.Image], format_name: str
) -> tuple[list[Image.Image], list[float], dict[str, Any]]:
    """Return all frames, which Pillow needs at once, their durations in ms, and save options."""
    frames: list[Image.Image] = []
    durations = []
    options = {}
    pixel_count = 0
    for image in images:
        pixel_count += image.width * image.height
        if pixel_count > MAX_PIXELS:
            raise ValueError(f"its frames add up to more than {MAX_PIXELS / 1e6:g} megapixels")
        if frames and image.size != frames[0].size and format_name != "HEIF":
            raise ValueError(
                f"its pages differ in size, which {format_name} cannot store; choose .tif"
            )
        frame, frame_options = _prepare_image(image, format_name)
        if not frames:
            options = frame_options | {
                "loop": _convert_loop_count(image, format_name),
                "default_image": bool(image.info.get("default_image")),
            }
        frames.append(frame)
        durations.append(image.info.get("duration", _PAGE_DURATION_MS))
    return frames, durations, options


def _convert_loop_count(first_frame: Image.Image, format_name: str) -> int | None:
    """Return Pillow's `loop` option for the output format.

    A GIF counts repetitions and omits the count to play once; the other formats count plays. In
    all of them, 0 means forever.
    """
    play_count = first_frame.info.get("loop", 0)
    if first_frame.format == "GIF" and "loop" not in first_frame.info:
        play_count = 1
    elif first_frame.format == "GIF" and play_count:
        play_count += 1
    if format_name != "GIF" or play_count == 0:
        return min(play_count, _MAX_LOOP_COUNT)
    return None if play_count == 1 else min(play_count - 1, _MAX_LOOP_COUNT)


def _encode_tiff_pages(pages: Iterable[Image.Image]) -> bytes:
    buffer = io.BytesIO()
    with AppendingTiffWriter(buffer) as writer:
        for page in pages:
            writer.write(encode_image(page, "TIFF"))
            writer.newFrame()
            if len(buffer.getbuffer()) > _MAX_TIFF_BYTES:
                raise ValueError(f"its pages add up to more than {_MAX_TIFF_BYTES >> 30} GB")
    return buffer.getvalue()


def _make_png_color_chunks(info: dict) -> PngImagePlugin.PngInfo:
    """Return the chunks that describe a PNG's colors in the absence of an ICC profile."""
    chunks = PngImagePlugin.PngInfo()
    if "srgb" in info:
        chunks.add(b"sRGB", bytes([info["srgb"]]))
    if "gamma" in info:
        chunks.add(b"gAMA", struct.pack(">I", round(info["gamma"] * 1e5)))
    if coordinates := info.get("chromaticity"):
        chunks.add(b"cHRM", b"".join(struct.pack(">I", round(xy * 1e5)) for xy in coordinates))
    return chunks
