"""Conversion of stored pixels to displayed ones: orientation, aspect, crop, color and alpha."""

import io
import os
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from facedetect.io.image_reader import read_planes
from facedetect.io.video_frame import FrameView, VideoFrame, is_convertible
from tests.helpers.clips import (
    SMALL_FRAME,
    copy_clip,
    join_clips,
    measure_error,
    read_clip,
    read_frames,
    remux_clip,
    set_color_tags,
    splice_mp4,
    write_clip,
)

BT709, BT601 = 1, 6
ALPHA = np.tile(np.array([0, 64, 128, 255], np.uint8).repeat(40), (120, 1))
TRANSLUCENT_FRAME = np.dstack([SMALL_FRAME, ALPHA])
COMPOSITED_FRAME = SMALL_FRAME * (ALPHA[..., None] / 255)


def read_copied_frame(clip):
    """Return the first frame of a copy of `clip`, as RGB."""
    return read_clip(copy_clip(clip, clip.with_name("out.mp4")))[0][0]


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_the_display_matrix_is_applied(tmp_path, quarter_turns, is_mirrored):
    stored = np.rot90(SMALL_FRAME[:, ::-1] if is_mirrored else SMALL_FRAME, -quarter_turns)
    clip = write_clip(
        tmp_path / "phone.mov",
        [stored] * 2,
        prepare=lambda _, stream: stream.set_display_rotation(
            90 * quarter_turns, hflip=is_mirrored
        ),
    )
    frame = read_frames(clip)[1]
    assert measure_error(frame.to_rgb(), SMALL_FRAME) < 3
    assert measure_error(frame.to_planes().pixels, SMALL_FRAME @ [0.299, 0.587, 0.114]) < 3
    assert frame.to_planes(2).pixels.shape == (60, 80)
    for reduction in 1, 2:
        expected = read_planes(Image.fromarray(SMALL_FRAME).reduce(reduction), color=True)
        planes = frame.to_planes(reduction, color=True)
        assert measure_error(planes.pixels, expected.pixels) < 3
        assert measure_error(planes.chroma, expected.chroma) < 4
    output = copy_clip(clip, tmp_path / "out.mp4")
    assert measure_error(read_clip(output)[0][0], SMALL_FRAME) < 4
    assert measure_error(read_frames(output)[0].to_rgb(), SMALL_FRAME) < 4  # not rotated twice


@pytest.mark.parametrize(
    "name, options",
    [
        ("limited.mp4", {}),
        ("full.mp4", {"full_range": True}),
        ("ten bit é.MKV", {"pix_fmt": "yuv420p10le"}),
        ("12:30 100%d.mp4", {"pix_fmt": "yuv444p"}),
        (os.fsdecode(b"\xff.avi"), {"codec": "mjpeg", "pix_fmt": "yuvj422p", "full_range": True}),
        ("rgb.mov", {"codec": "png", "pix_fmt": "rgb24", "full_range": True}),
        ("raw.h264", {}),
    ],
)
def test_black_white_and_colors_are_preserved(tmp_path, name, options):
    colors = [(0, 0, 0), (255, 255, 255), (200, 40, 40), (40, 180, 60), (128, 128, 128)]
    bars = np.array([colors], np.uint8).repeat(32, axis=1).repeat(32, axis=0)
    clip = write_clip(tmp_path / name, [bars] * 3, **options)
    frames = read_frames(clip)
    assert [frame.time for frame in frames] == [Fraction(index, 25) for index in range(3)]
    assert frames[0].to_planes().pixels[16, [16, 48]] == pytest.approx([0, 255], abs=1)
    planes, expected = frames[0].to_planes(color=True), read_planes(bars)
    assert planes.pixels[16, 16::32] == pytest.approx(expected.pixels[16, 16::32].tolist(), abs=3)
    expected_chroma = expected.chroma[:, 8, 8::16].astype(int)
    assert planes.chroma[:, 8, 8::16] == pytest.approx(expected_chroma, abs=7)
    output = copy_clip(clip, tmp_path / "12:31.mp4")
    assert np.abs(read_clip(output)[0][0][16, 16::32] - np.array(colors)).max() <= 3
    with av.open(f"file:{output}") as container:
        decoder = container.streams.video[0].codec_context
        assert (decoder.name, decoder.pix_fmt, decoder.color_range) == ("h264", "yuv420p", 1)
    data = output.read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")  # playback can start during the download


def test_hdr_keeps_its_color_tags(tmp_path):
    def tag_as_bt2020_hlg(_, stream):
        encoder = stream.codec_context
        encoder.colorspace, encoder.color_primaries, encoder.color_trc = 9, 9, 18

    clip = write_clip(
        tmp_path / "hdr.mov", [SMALL_FRAME] * 2, pix_fmt="yuv420p10le", prepare=tag_as_bt2020_hlg
    )
    output = copy_clip(clip, tmp_path / "out.mp4")
    assert read_frames(output)[0].view.color_tags == (9, 9, 18)
    assert measure_error(read_clip(output)[0][0], read_clip(clip)[0][0]) < 3


@pytest.mark.parametrize(
    "width, height, expected_matrix",
    [
        (720, 576, BT601),
        (360, 640, BT601),
        (1024, 576, BT601),
        (1280, 536, BT709),
        (536, 1280, BT709),
        (800, 600, BT709),
        (960, 720, BT709),
    ],
)
def test_untagged_video_gets_the_matrix_for_its_size(tmp_path, width, height, expected_matrix):
    clip = write_clip(tmp_path / "in.mp4", [np.full((height, width, 3), (200, 40, 40), np.uint8)])
    output = copy_clip(clip, tmp_path / "out.mp4")
    with av.open(clip) as source, av.open(output) as copy:
        original, copied = next(source.decode()), next(copy.decode())
    assert (original.colorspace, copied.colorspace) == (2, expected_matrix)
    assert measure_error(copied.to_ndarray(), original.to_ndarray()) < 1


@pytest.mark.parametrize(
    "tag", ["matrix_coefficients", "colour_primaries", "transfer_characteristics"]
)
def test_any_color_tag_is_accepted_and_the_samples_are_preserved(tmp_path, tag):
    clip = write_clip(tmp_path / "in.h264", [SMALL_FRAME])
    (untagged,) = read_frames(clip)
    for code in [*range(24), 200, 255]:
        (frame,) = read_frames(set_color_tags(clip, f"{tag}={code}"))
        assert measure_error(frame.to_planes().pixels, untagged.to_planes().pixels) < 1
        assert measure_error(frame.to_rgb(), SMALL_FRAME) < 8
        (copied,) = read_frames(copy_clip(clip, tmp_path / "out.mp4"))
        assert measure_error(copied.to_yuv(), untagged.to_yuv()) < 3
        if tag == "matrix_coefficients" and 4 <= code <= 14:
            assert copied.view.color_tags.matrix == code


def test_a_change_of_matrix_does_not_change_the_colors(tmp_path):
    red = np.full((32, 32, 3), (200, 40, 40), np.uint8)
    parts = [
        set_color_tags(write_clip(tmp_path / f"{code}.h264", [red]), f"matrix_coefficients={code}")
        for code in (BT601, BT709)
    ]
    clip = join_clips(tmp_path / "in.h264", *parts)
    original = read_clip(clip)[0]
    copied = read_clip(copy_clip(clip, tmp_path / "out.mp4"))[0]
    assert measure_error(original[0], original[1]) > 5
    assert measure_error(np.array(original), np.array(copied)) < 2


def test_non_square_pixels_are_made_square(tmp_path):
    def set_pixel_aspect(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    anamorphic = SMALL_FRAME.reshape(120, 80, 2, 3).mean(axis=2).astype(np.uint8)
    clip = write_clip(tmp_path / "dvd.mp4", [anamorphic] * 2, prepare=set_pixel_aspect)
    assert measure_error(read_copied_frame(clip), SMALL_FRAME) < 5


def test_odd_dimensions_are_padded_by_one_pixel(tmp_path):
    clip = write_clip(tmp_path / "odd.mkv", [SMALL_FRAME[:119, :159]] * 2, pix_fmt="yuv444p")
    assert read_frames(clip)[0].to_planes().pixels.shape == (119, 159)
    assert measure_error(read_copied_frame(clip), SMALL_FRAME) < 4


@pytest.mark.parametrize(
    "settings, stored",
    [
        ("display_orientation=insert:rotate=90", np.rot90(SMALL_FRAME, -1)),
        ("display_orientation=insert:rotate=180", np.rot90(SMALL_FRAME, 2)),
        ("sample_aspect_ratio=2/1", SMALL_FRAME[:, ::2]),
    ],
    ids=["90 degrees", "180 degrees", "wide pixels"],
)
def test_rotation_and_pixel_aspect_may_change_in_mid_stream(tmp_path, settings, stored):
    plain = write_clip(tmp_path / "plain.h264", [SMALL_FRAME] * 12)
    tagged = set_color_tags(write_clip(tmp_path / "tagged.h264", [stored] * 12), settings)
    frames = read_frames(join_clips(tmp_path / "in.h264", plain, tagged, plain))
    assert len(frames) == 36
    assert max(measure_error(frame.to_rgb(), SMALL_FRAME) for frame in frames) < 5


def test_each_mjpeg_frame_is_rotated_by_its_own_exif(tmp_path):
    data, exif = io.BytesIO(), Image.Exif()
    for orientation, quarter_turns in (1, 0), (6, 1), (3, 2), (1, 0):
        exif[0x0112] = orientation
        image = Image.fromarray(np.rot90(SMALL_FRAME, quarter_turns))
        image.save(data, "JPEG", quality=95, exif=exif)
    (clip := tmp_path / "in.mjpeg").write_bytes(data.getvalue())
    errors = [measure_error(frame.to_rgb(), SMALL_FRAME) for frame in read_frames(clip)]
    assert len(errors) == 4 and max(errors) < 3


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("degrees", [0, 90])
def test_the_containers_crop_is_applied_before_the_rotation(tmp_path, suffix, degrees):
    clip = write_clip(
        tmp_path / "in.mp4",
        [SMALL_FRAME] * 2,
        prepare=lambda _, stream: stream.set_display_rotation(degrees),
    )
    # A clean aperture of 100x80, centered 20 pixels left of and 15 above the frame's center.
    aperture = struct.pack(">i4s8i", 40, b"clap", 100, 1, 80, 1, -20, 1, -15, 1)
    data = bytearray(clip.read_bytes())
    offset = data.rindex(b"avcC") - 4
    offset += int.from_bytes(data[offset : offset + 4])
    parent_types = b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"
    splice_mp4(data, offset, offset, aperture, parent_types)
    clip.write_bytes(data)
    expected = np.rot90(SMALL_FRAME[5:85, 10:110], degrees // 90)
    cropped_clip = remux_clip(clip, tmp_path / f"cropped{suffix}")
    assert measure_error(read_copied_frame(cropped_clip), expected) < 5


@pytest.mark.parametrize(
    "name, codec, pix_fmt",
    [
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.mov", "png", "rgba"),
        ("a.mov", "qtrle", "argb"),
        ("a.mkv", "ffv1", "yuva420p"),
        ("a.avi", "rawvideo", "bgra"),
        ("a.webm", "libvpx", "yuva420p"),
        ("a.webm", "libvpx-vp9", "yuva420p"),
    ],
)
def test_alpha_is_composited_over_black(tmp_path, name, codec, pix_fmt):
    clip = write_clip(tmp_path / name, [TRANSLUCENT_FRAME] * 3, codec=codec, pix_fmt=pix_fmt)
    frames = read_frames(clip)
    assert [frame.time for frame in frames] == [Fraction(index, 25) for index in range(3)]
    assert frames[2].has_translucent_pixels()
    assert frames[2].to_planes().pixels[:, :36].max() <= 2
    for rgb in frames[2].to_rgb(), read_copied_frame(clip):
        assert measure_error(rgb, COMPOSITED_FRAME) < 3 and rgb[:, :32].max() <= 4


def test_webm_with_alpha_is_rotated(tmp_path):
    clip = write_clip(
        tmp_path / "a.webm",
        [np.rot90(TRANSLUCENT_FRAME)] * 2,
        codec="libvpx-vp9",
        pix_fmt="yuva420p",
        prepare=lambda _, stream: stream.set_display_rotation(-90),
    )
    assert measure_error(read_frames(clip)[1].to_rgb(), COMPOSITED_FRAME) < 3


@pytest.mark.parametrize("suffix", [".gif", ".png"])
def test_a_transparent_palette_entry_is_erased(tmp_path, suffix):
    image = Image.fromarray((ALPHA > 0).astype(np.uint8))
    image.putpalette([255, 0, 0, 0, 200, 0])
    image.save(clip := tmp_path / f"a{suffix}", transparency=0)
    (frame,) = read_frames(clip)
    assert frame.to_rgb()[60, [20, 100], :2].ravel().tolist() == pytest.approx(
        [0, 0, 0, 200], abs=1
    )
    assert not frame.has_translucent_pixels()


def test_an_opaque_alpha_channel_changes_nothing(tmp_path):
    opaque = np.insert(SMALL_FRAME, 3, 255, axis=2)
    (frame,) = read_frames(write_clip(tmp_path / "a.mov", [opaque], codec="png", pix_fmt="rgba"))
    assert np.array_equal(frame.to_rgb(), SMALL_FRAME) and not frame.has_translucent_pixels()


@pytest.mark.parametrize("pix_fmt", ["rgba", "yuva420p", "yuva444p", "yuva444p12le", "rgba64be"])
def test_the_colors_of_transparent_pixels_leave_no_trace(pix_fmt):
    results = []
    for rgb in np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8):
        decoded = av.VideoFrame.from_ndarray(np.insert(rgb, 3, 0, axis=2), "rgba")
        decoded = decoded.reformat(format=pix_fmt)
        results.append(VideoFrame(0, 0, 1, decoded, FrameView.from_frame(decoded, None)).to_yuv())
    assert np.array_equal(*results)


def test_every_pixel_format_with_alpha_is_composited():
    formats = [
        name
        for name in av.video.format.names
        if any(component.is_alpha for component in av.VideoFormat(name).components)
        and name != "pal8"
        and is_convertible(name)
    ]
    rgba = np.dstack([np.full((120, 160, 3), 200, np.uint8), ALPHA])
    tested_count = 0
    for name in formats:
        try:
            decoded = av.VideoFrame.from_ndarray(rgba, "rgba").reformat(format=name)
        except av.FFmpegError, NotImplementedError:  # the scaler only reads this format
            continue
        frame = VideoFrame(0, 0, 1, decoded, FrameView.from_frame(decoded, None))
        expected = [0, 50, 100, 200]
        assert frame.to_rgb()[60, 20::40, 1].tolist() == pytest.approx(expected, abs=3), name
        assert frame.to_planes().pixels[60, 20::40].tolist() == pytest.approx(expected, abs=3), name
        assert frame.to_yuv()[60, 20::40].tolist() == pytest.approx([16, 59, 102, 188], abs=3), name
        assert frame.has_translucent_pixels(), name
        tested_count += 1
    assert tested_count > 30
