import io

import numpy as np
import pytest
from PIL import Image, ImageCms

from facedetect.io.image_formats import IMAGE_FORMATS
from facedetect.io.image_reader import EDITABLE_MODES, iterate_frames, read_picture
from facedetect.io.image_writer import encode_frames, encode_image
from tests.helpers.image_files import encode_with_pillow

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def encode_animation(format_name, durations, mode="RGB", **options):
    """Return an animation of distinct frames, which are partly transparent in mode RGBA."""
    frame_count = len(durations) + options.get("default_image", 0)
    frames = [Image.new(mode, (16, 16)) for _ in range(frame_count)]
    for index, frame in enumerate(frames):
        frame.paste((4 * index, 99, 0, 255), (0, 0, 8, 16))
    options |= {"append_images": frames[1:], "duration": durations, "lossless": True}
    return encode_with_pillow(frames[0], format_name, save_all=True, **options)


def convert_and_get_durations(data, format_name):
    converted = encode_frames(map(read_picture, iterate_frames(data)), format_name)
    return [read_picture(frame).info["duration"] for frame in iterate_frames(converted)]


@pytest.mark.parametrize("format_name", IMAGE_FORMATS)
@pytest.mark.parametrize("mode", EDITABLE_MODES)
def test_every_mode_can_be_saved_in_every_format(mode, format_name):
    image = Image.new("RGB", (64, 64), (200, 90, 30)).convert(mode)
    saved = read_picture(encode_image(image, format_name))
    assert saved.format == format_name
    assert np.abs(np.asarray(saved.convert("RGB"), int) - image.convert("RGB")).max() <= 4


@pytest.mark.parametrize("format_name", ["PNG", "TIFF", "WEBP", "AVIF", "HEIF", "GIF", "JPEG"])
def test_profile_and_transparency_are_preserved(format_name):
    image = Image.new("RGBA", (64, 64), "red")
    image.paste((0, 0, 0, 0), (0, 0, 32, 64))
    image.info["icc_profile"] = SRGB_PROFILE
    saved = read_picture(encode_image(image, format_name))
    assert saved.info.get("icc_profile") == (None if format_name == "GIF" else SRGB_PROFILE)
    if format_name == "JPEG":
        assert saved.getpixel((5, 5)) == (255, 255, 255)
    else:
        assert saved.getpixel((5, 5))[3] == 0 and saved.getpixel((60, 5))[3] == 255


def test_png_gamma_is_preserved():
    image = Image.new("RGB", (9, 9))
    image.info["gamma"] = 0.55
    assert Image.open(io.BytesIO(encode_image(read_picture(image), "PNG"))).info["gamma"] == 0.55


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("duration", [21, 33, 42, 67])
def test_gif_keeps_every_frame_on_time(mode, duration):
    delays = convert_and_get_durations(encode_animation("WEBP", [duration] * 30, mode), "GIF")
    assert np.cumsum(delays) == pytest.approx(np.cumsum([duration] * 30), abs=5)


def test_fast_animation_gets_no_gif_delay_that_browsers_slow_down():
    delays = convert_and_get_durations(encode_animation("WEBP", [17, 16, 17] * 20), "GIF")
    assert sum(delays) == pytest.approx(1000, abs=10)
    assert min(delays) == 20


def test_gif_delays_are_copied_exactly():
    delays = [10, 0, 20, 70]
    assert convert_and_get_durations(encode_animation("GIF", delays), "GIF") == delays


@pytest.mark.parametrize("format_name", ["WEBP", "AVIF"])
def test_fractional_durations_do_not_accumulate_errors(format_name):
    data = encode_animation("PNG", [12.5] * 40)
    assert sum(convert_and_get_durations(data, format_name)) == 500


@pytest.mark.parametrize("format_name", ["GIF", "WEBP"])
def test_apng_default_image_does_not_join_the_animation(format_name):
    data = encode_animation("PNG", [40, 60], default_image=True)
    assert convert_and_get_durations(data, format_name) == [40, 60]
