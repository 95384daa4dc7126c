import os
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from facedetect.errors import FacedetectError
from facedetect.io.output_transaction import OutputTransaction
from facedetect.io.video_writer import VideoWriter, check_video_output
from tests.helpers.clips import (
    MOVING_FRAMES,
    SMALL_FRAME,
    copy_clip,
    find_beep_interval,
    join_clips,
    make_scene,
    measure_error,
    read_clip,
    read_frames,
    write_changing_clip,
    write_clip,
)


def write_growing_video(directory, transaction):
    """Return an open writer for out.mp4 whose last two frames are larger than its first two."""
    clip = write_changing_clip(directory / "in.h264", [SMALL_FRAME] * 2, [make_scene()] * 2)
    frames = read_frames(clip)
    writer = VideoWriter(directory / "out.mp4", transaction, frames[0].view, Fraction(25))
    for frame in frames:
        writer.write_frame(frame, frame.to_yuv())
    return writer


def raise_interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("suffix", [".mp4", ".MOV", ".mkv"])
def test_a_variable_frame_rate_is_preserved(tmp_path, suffix):
    times = [0, 17, 100, 133, 700, 717, 760, 800]
    clip = write_clip(tmp_path / "screen.mkv", MOVING_FRAMES[:8], times=times)
    output = copy_clip(clip, tmp_path / f"out{suffix}")
    assert read_clip(output)[1] == pytest.approx([time / 1000 for time in times])
    with av.open(output) as container:
        assert container.duration / 1e6 == pytest.approx(0.84, abs=0.01)


def test_concatenated_recordings_of_two_sizes_play_continuously(tmp_path):
    large_frames = [rgb.repeat(2, axis=0).repeat(2, axis=1) for rgb in MOVING_FRAMES]
    first = write_clip(tmp_path / "a.ts", MOVING_FRAMES, audio_tracks=[("ac3", 48000, "5.1")])
    second = write_clip(tmp_path / "b.ts", large_frames, audio_tracks=[("ac3", 48000, "stereo")])
    output = copy_clip(join_clips(tmp_path / "both.ts", first, second), tmp_path / "out.mp4")
    images, times = read_clip(output)
    assert np.diff(times) == pytest.approx([0.04] * 49, abs=0.001)
    assert measure_error(images[0], large_frames[0]) < 4
    assert measure_error(images[-1], large_frames[-1]) < 4
    assert find_beep_interval(output) - times[0] == pytest.approx([0.4, 2], abs=0.05)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_frames_larger_than_the_first_keep_their_resolution(tmp_path, suffix):
    stripes = np.tile(np.array([30, 220], np.uint8)[:, None], (360, 240, 3))
    segments = [[rgb] * 3 for rgb in (SMALL_FRAME, make_scene((120, 120)), stripes, SMALL_FRAME)]
    clip = write_changing_clip(tmp_path / "in.h264", *segments)
    images, times = read_clip(copy_clip(clip, tmp_path / f"out{suffix}"))
    assert times == pytest.approx([index / 25 for index in range(12)])
    assert {rgb.shape for rgb in images} == {stripes.shape}
    assert measure_error(images[7], stripes) < 4
    enlarged = np.array(Image.fromarray(SMALL_FRAME).resize((480, 360)))
    assert measure_error(images[0], enlarged) < 4 and measure_error(images[-1], enlarged) < 4
    assert not list(tmp_path.glob(".*"))


def test_frames_of_another_aspect_ratio_are_centered_on_black(tmp_path):
    portrait = make_scene((60, 60), size=(120, 160))
    clip = write_changing_clip(tmp_path / "in.h264", [SMALL_FRAME] * 2, [portrait] * 2)
    assert [frame.view.size for frame in read_frames(clip)] == [(160, 120)] * 2 + [(120, 160)] * 2
    images, _ = read_clip(copy_clip(clip, tmp_path / "out.mp4"))
    assert measure_error(images[1], np.pad(SMALL_FRAME, [(20, 20), (0, 0), (0, 0)])) < 4
    assert measure_error(images[2], np.pad(portrait, [(0, 0), (20, 20), (0, 0)])) < 4


def test_an_interrupted_second_pass_keeps_every_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(VideoWriter, "copy_remaining_audio", raise_interrupt)
    with pytest.raises(KeyboardInterrupt), OutputTransaction() as transaction:
        write_growing_video(tmp_path, transaction).close()
    assert [len(rgb) for rgb in read_clip(tmp_path / "out.mp4")[0]] == [120, 120, 240, 240]
    assert not list(tmp_path.glob(".*"))


def test_an_interrupted_second_pass_replaces_nothing(tmp_path, monkeypatch):
    (tmp_path / "out.mp4").write_text("old")
    monkeypatch.setattr(VideoWriter, "copy_remaining_audio", raise_interrupt)
    with pytest.raises(KeyboardInterrupt), OutputTransaction(overwrite=True) as transaction:
        write_growing_video(tmp_path, transaction).close()
    assert (tmp_path / "out.mp4").read_text() == "old" and not list(tmp_path.glob(".*"))


def test_the_second_pass_can_be_saved_under_another_name(tmp_path):
    with OutputTransaction() as transaction:
        write_growing_video(tmp_path, transaction).close(tmp_path / "other.mp4")
    assert [len(rgb) for rgb in read_clip(tmp_path / "other.mp4")[0]] == [240] * 4
    assert not (tmp_path / "out.mp4").exists() and not list(tmp_path.glob(".*"))


def test_the_input_is_refused_as_output_under_any_name(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [SMALL_FRAME])
    (tmp_path / "soft.mp4").symlink_to(clip)
    (tmp_path / "hard.mp4").hardlink_to(clip)
    transaction = OutputTransaction(overwrite=True, inputs=[clip])
    for name in "a.mp4", "soft.mp4", "hard.mp4", f"../{tmp_path.name}/a.mp4":
        with pytest.raises(FacedetectError, match="is an input"):
            check_video_output(tmp_path / name, transaction)


@pytest.mark.parametrize(
    "name, message",
    [("a.gif", "choose from .mp4"), ("missing/a.mp4", "cannot write: no directory")],
)
def test_an_unwritable_output_is_refused(tmp_path, name, message):
    with pytest.raises(FacedetectError, match=message):
        check_video_output(tmp_path / name, OutputTransaction())


def test_a_writer_without_frames_leaves_the_existing_file(tmp_path):
    view = read_frames(write_clip(tmp_path / "a.mp4", [SMALL_FRAME]))[0].view
    (tmp_path / "old.mp4").write_text("old")
    with OutputTransaction(overwrite=True) as transaction:
        VideoWriter(tmp_path / "old.mp4", transaction, view, Fraction(25)).close()
    assert (tmp_path / "old.mp4").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["a.mp4", "old.mp4"]
