import os
import traceback
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from facedetect.errors import FacedetectError
from facedetect.io.video_reader import DamagedVideoError, VideoReader
from tests.helpers.clips import (
    MOVING_FRAMES,
    SMALL_FRAME,
    copy_clip,
    make_scene,
    measure_error,
    read_clip,
    read_frames,
    write_clip,
)
from tests.helpers.live_sources import serve_mjpeg, serve_rtsp


def test_avi_with_reordered_frames_has_evenly_spaced_times(tmp_path):
    times = [frame.time for frame in read_frames(write_clip(tmp_path / "a.avi", MOVING_FRAMES))]
    assert np.diff(times).tolist() == [Fraction(1, 25)] * 24


@pytest.mark.parametrize("last_alpha, expected", [(0, SMALL_FRAME), (255, 0 * SMALL_FRAME)])
def test_a_fourth_byte_that_is_always_zero_in_avi_is_padding(tmp_path, last_alpha, expected):
    frames = [np.insert(SMALL_FRAME, 3, alpha, axis=2) for alpha in (0, 0, last_alpha)]
    clip = write_clip(tmp_path / "screen.avi", frames, codec="rawvideo", pix_fmt="bgra")
    assert measure_error(read_frames(clip)[0].to_rgb(), expected) < 1


def test_avif_with_an_alpha_stream_is_refused(tmp_path):
    first, second = (Image.new("RGBA", (64, 64), (200, 0, 0, alpha)) for alpha in (0, 9))
    first.save(tmp_path / "a.avif", save_all=True, append_images=[second])
    with pytest.raises(FacedetectError, match="a.avif: stores its alpha channel"):
        VideoReader(tmp_path / "a.avif")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_metadata_that_is_not_utf8_is_tolerated(tmp_path, suffix):
    def add_metadata(container, _):
        for owner in container, *container.streams:
            owner.metadata.update(title="cafXX", handler_name="cafXX")
        container.streams.audio[0].metadata["language"] = "fre"

    clip = write_clip(
        tmp_path / f"in{suffix}",
        MOVING_FRAMES,
        audio_tracks=[("ac3", 48000, "mono")],
        prepare=add_metadata,
    )
    assert b"cafXX" in (data := clip.read_bytes())
    clip.write_bytes(data.replace(b"cafXX", b"caf\xe9\xff").replace(b"\x83fre", b"\x83f\xe9\xff"))
    assert len(read_clip(copy_clip(clip, tmp_path / "out.mp4"))[0]) == 25


@pytest.mark.parametrize("name", ["cut.mkv", "cut.mp4", "cut.avi"])
def test_a_truncated_file_yields_its_frames_and_then_raises(tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 256, (50, 48, 64, 3), np.uint8)
    options = {"movflags": "faststart"} if name == "cut.mp4" else {}
    clip = write_clip(tmp_path / name, noise, options=options)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    with pytest.raises(DamagedVideoError, match="cut short"):
        copy_clip(clip, tmp_path / "out.mp4")
    assert 15 < len(read_clip(tmp_path / "out.mp4")[0]) < 35


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_random_corruption_raises_only_facedetect_error(tmp_path, suffix):
    audio_tracks = [("aac", 48000, "mono"), ("ac3", 48000, "mono")]
    clean = write_clip(tmp_path / f"clean{suffix}", MOVING_FRAMES[:10], audio_tracks=audio_tracks)
    corrupt_path = tmp_path / f"corrupt{suffix}"
    rng = np.random.default_rng(1)
    for _ in range(8):
        data = np.fromfile(clean, np.uint8)
        data[rng.integers(len(data), size=30)] = rng.integers(256, size=30)
        data.tofile(corrupt_path)
        try:
            assert read_clip(copy_clip(corrupt_path, tmp_path / "out.mp4"))[0]
        except FacedetectError as error:
            assert corrupt_path.name in str(error) and "\n" not in str(error)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("pixel_format", ["rgb4", "yaf32le", "rgbaf32le"])
def test_an_unconvertible_pixel_format_is_named(tmp_path, monkeypatch, pixel_format):
    clip = write_clip(tmp_path / "a.mp4", [SMALL_FRAME])
    decoded = av.VideoFrame(32, 32, pixel_format)
    monkeypatch.setattr(VideoReader, "_decode_packets", lambda _: [(decoded, 0)])
    with pytest.raises(
        FacedetectError, match=f"a.mp4: cannot read the pixel format {pixel_format}"
    ):
        VideoReader(clip)


def test_an_input_that_is_not_a_video_is_named(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("words\n" * 500)
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {
        "missing.mp4": "No such file",
        "empty.mp4": "not a video",
        "notes.txt": "no video",
        "pipe": "not a file",
        "": "not a file",
    }.items():
        with pytest.raises(FacedetectError, match=f"{name}: .*{cause}"):
            VideoReader(tmp_path / name)


@pytest.mark.parametrize("udp_only", [False, True])
def test_rtsp_uses_the_transport_that_works(tmp_path, udp_only):
    rgb = make_scene((100, 120))
    with (
        serve_rtsp(write_clip(tmp_path / "a.h264", [rgb]).read_bytes(), udp_only=udp_only) as url,
        closing(VideoReader(url, live=True)) as reader,
    ):
        assert measure_error(next(iter(reader)).to_rgb(), rgb) < 3


@pytest.mark.parametrize("live", [False, True])
def test_a_traceback_does_not_contain_the_password(live):
    with serve_mjpeg(SMALL_FRAME) as address:
        url = f"http://{address}/missing?password=hunter2"
        with pytest.raises(FacedetectError) as raised:
            VideoReader(url, live=live)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
