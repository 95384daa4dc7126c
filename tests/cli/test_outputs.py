import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageSequence, PngImagePlugin

from facedetect.detection.detector import detect
from tests.helpers.files import read_tree
from tests.helpers.processes import run_python

pillow_heif.register_heif_opener()
FACE_REGION = (190, 85, 260, 160)


@pytest.fixture
def portrait(astronaut, tmp_path, monkeypatch):
    """An image with one face, saved three times below in/ in the working directory."""
    monkeypatch.chdir(tmp_path)
    portrait = Image.open(astronaut).crop((0, 0, 320, 256))
    for name in ("in/a.jpg", "in/a.png", "in/sub/a.jpg"):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        portrait.save(name)
    return portrait


def measure_detail(image, box=FACE_REGION):
    """Return the mean absolute second vertical difference of the gray levels in `box`."""
    pixels = np.asarray(image.convert("L").crop(box), float)
    return np.abs(np.diff(pixels, 2, axis=0)).mean()


def test_a_directory_is_mirrored(run_cli, portrait):
    assert run_cli("in", "-o", "out", "--crop", "faces", "--size", "64x80", "--best").status == 0
    assert list(read_tree("out")) == ["a.jpg", "a.png", "sub/a.jpg"]
    assert list(read_tree("faces")) == ["a.jpg-face1.jpg", "a.png-face1.png", "sub/a.jpg-face1.jpg"]
    assert Image.open("out/a.png").tobytes() != Image.open("in/a.png").tobytes()
    crop = Image.open("faces/a.png-face1.png")
    assert crop.size == (64, 80) and detect(crop)


def test_inputs_with_the_same_name_get_separate_outputs(run_cli, portrait):
    os.makedirs("far/away")
    shutil.copy("in/a.jpg", "far/a.jpg")
    os.symlink("../far/away", "in/link")
    assert run_cli("in/a.jpg", "in/sub", "in/link/../a.jpg", "-o", "out").status == 0
    assert list(read_tree("out")) == ["far/a.jpg", "in/a.jpg", "in/sub/a.jpg"]


def test_an_image_never_takes_the_name_of_a_crop(run_cli, portrait):
    shutil.copy("in/a.jpg", "in/a.jpg-face1.jpg")
    assert run_cli("in", "-o", "out", "--crop", "out").status == 1
    assert Image.open("out/a.jpg-face1.jpg").width < 256


def test_a_crop_has_full_resolution_though_detection_does_not(run_cli, portrait):
    large = portrait.resize((1280, 1024))
    large.save("big.jpg")
    assert run_cli("big.jpg", "--min-size", "200", "--crop", ".", "--margin", "0").status == 0
    assert Image.open("big.jpg-face1.jpg").height > 300


@pytest.mark.parametrize(
    "command",
    [
        "in/a.jpg -o in/a.jpg",
        "in/a.jpg -o in",
        "in/a.jpg -o soft.jpg",
        "soft.jpg -o in/a.jpg",
        "hard.jpg -o in/a.jpg",
        "- -o in/a.jpg",
        "in -o in",
        "in -o alias",
        "in -o in/sub",
        "in --crop in",
        "links -o in",
        "dirlink -o in",
    ],
)
@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_an_input_is_never_overwritten(run_cli, portrait, command, flags, monkeypatch):
    os.symlink("in/a.jpg", "soft.jpg")
    os.link("in/a.jpg", "hard.jpg")
    os.symlink("in", "alias")
    for directory in ("links", "dirlink"):
        os.mkdir(directory)
    os.symlink("../in/a.png", "links/a.jpg")  # each one's output is the other one's input
    os.symlink("../in/a.jpg", "links/a.png")
    os.symlink("../in", "dirlink/z")
    shutil.copy("in/a.jpg", "dirlink/a.jpg")
    before = read_tree("in")
    with open("in/a.jpg") as file:
        monkeypatch.setattr(sys, "stdin", file)
        status, _, stderr = run_cli(*command.split(), *flags)
    assert status == 1 and "input" in stderr
    assert before.items() <= read_tree("in").items()


@pytest.mark.parametrize(
    ("command", "target"),
    [
        ("--blur -o out/a.jpg in/a.jpg", "out/a.jpg"),
        ("in/a.jpg -o out", "out/a.jpg"),
        ("in/a.jpg --crop out", "out/a.jpg-face1.jpg"),
        ("explain fast -o out", "out/stages.png"),
        ("evaluate in/sub blank --model fast -o out", "out/misses.png"),
    ],
)
def test_an_existing_file_is_replaced_only_with_overwrite(run_cli, portrait, command, target):
    for directory in ("out", "blank"):
        os.mkdir(directory)
    Image.new("L", (32, 32)).save("blank/a.png")
    Path(target).write_bytes(b"user data")
    status, _, stderr = run_cli(*command.split())
    [line] = stderr.splitlines()
    assert status == 1 and target in line and "--overwrite" in line
    assert list(read_tree("out").values()) == [b"user data"]
    assert run_cli(*command.split(), "--overwrite").status == 0
    assert Image.open(target).width > 9


def test_an_image_goes_to_standard_output(run_cli, portrait):
    command = "-m", "facedetect", "in/a.png", "--solid", "-o", "-"
    piped = run_python(*command, text=False, check=True).stdout
    assert run_cli("in/a.png", "--solid", "-o", "out.png").status == 0
    assert piped == Path("out.png").read_bytes() and not os.path.exists("-")


def test_an_output_directory_inside_an_input_is_not_read_again(run_cli, portrait):
    assert run_cli("in", "-o", "in/z").status == 0
    first = read_tree("in")
    assert run_cli("in", "-o", "in/z").status == 0
    assert read_tree("in") == first and "z/sub/a.jpg" in first and "z/z/a.jpg" not in first


@pytest.mark.parametrize("style", ["--blur", "--mosaic", "--solid"])
def test_a_hidden_face_is_not_detected_again(run_cli, portrait, style):
    portrait.save("one.png")
    status, stdout, stderr = run_cli(style, "one.png", "-o", "out.png")
    assert status == 0 and f"hid {len(stdout.splitlines())} face" in stderr
    assert detect(portrait) and not detect("out.png")


def test_blur_finds_small_and_sideways_faces_in_a_large_image(run_cli, portrait):
    large = Image.new("L", (3600, 2400), 128)
    large.paste(portrait.reduce(4), (1000, 1000))
    large.paste(portrait.rotate(90, expand=True), (2000, 1000))
    large.save("large.jpg", quality=95)
    assert run_cli("--blur", "large.jpg", "-o", "out.png").status == 0
    for box in [(1048, 1021, 1065, 1040), (2085, 1060, 2160, 1130)]:
        assert measure_detail(Image.open("out.png"), box) < measure_detail(large, box) / 4


@pytest.mark.parametrize(
    "image_format", ["JPEG", "MPO", "PNG", "TIFF", "WEBP", "GIF", "AVIF", "HEIF"]
)
def test_blur_leaves_no_face_in_any_frame_and_no_metadata(run_cli, portrait, image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "SECRET"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "SECRET"
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "SECRET")
    options = {"exif": exif.tobytes(), "xmp": b"<x>SECRET</x>", "comment": b"SECRET"}
    if image_format != "JPEG":
        options |= {"save_all": True, "append_images": [portrait.rotate(5)]}
    portrait.save("private", image_format, pnginfo=text, thumbnails=[128], speed=10, **options)
    assert b"SECRET" in Path("private").read_bytes()
    assert run_cli("--blur", "private", "-o", "out").status == 0
    data, blurred = Path("out/private").read_bytes(), Image.open("out/private")
    assert b"SECRET" not in data and not blurred.getexif().get_ifd(ExifTags.IFD.GPSInfo)
    assert not blurred.info.get("thumbnails")
    faces = [detect(frame) for frame in ImageSequence.Iterator(blurred)]
    assert faces == [[]] * (1 if image_format in ("JPEG", "MPO") else 2)


def test_blur_drops_embedded_and_appended_images(run_cli, portrait):
    jpeg = Path("in/a.jpg").read_bytes()
    portrait.save("thumb.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0" + jpeg[:50000])
    with open("thumb.jpg", "ab") as file:
        file.write(jpeg)  # as an Android Motion Photo appends its video
    assert run_cli("--blur", "thumb.jpg", "-o", "out.jpg").status == 0
    assert Path("out.jpg").read_bytes().count(b"\xff\xd8\xff") == 1


@pytest.mark.parametrize("alpha", [0, 1])
def test_blur_hides_a_face_in_transparent_pixels(run_cli, portrait, alpha):
    transparent = portrait.copy()
    transparent.putalpha(alpha)
    transparent.save("transparent.png")
    assert run_cli("--blur", "transparent.png", "-o", "out.png").status == 0
    blurred = Image.open("out.png")
    assert measure_detail(blurred) < measure_detail(portrait) / 4
    assert blurred.getpixel((0, 0))[3] == alpha


def test_blur_hides_a_face_in_the_alpha_channel(run_cli, portrait):
    alpha_only = Image.new("L", portrait.size, 255)
    alpha_only.putalpha(portrait.convert("L"))
    alpha_only.save("alpha.png")
    assert run_cli("--blur", "alpha.png", "-o", "out.png").status == 0
    assert measure_detail(Image.open("out.png").getchannel("A")) < measure_detail(portrait) / 4
