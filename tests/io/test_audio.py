import av
import numpy as np
import pytest
from av.stream import Disposition

from tests.helpers.clips import (
    MOVING_FRAMES,
    copy_clip,
    find_beep_interval,
    make_scene,
    read_clip,
    remux_clip,
    set_edit_list,
    write_clip,
)

FIVE_SECONDS = [make_scene(size=(32, 32))] * 125


def read_stored_samples(path):
    """Return every sample in the first audio track's packets, as if there were no edit list."""
    with av.open(path) as container:
        stream = container.streams.audio[0]
        decoder = av.CodecContext.create("aac", "r")
        decoder.extradata = stream.codec_context.extradata
        packets = [av.Packet(bytes(packet)) for packet in container.demux(stream) if packet.size]
    frames = [frame for packet in packets for frame in decoder.decode(packet)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


@pytest.mark.parametrize(
    "name, audio_track",
    [
        ("a.mp4", ("aac", 44100, "stereo")),
        ("a.ts", ("aac", 48000, "stereo")),
        ("a.mkv", ("aac", 48000, "mono")),
        ("a.mov", ("pcm_s24le", 96000, "stereo")),
        ("a.avi", ("pcm_mulaw", 8000, "mono")),
        ("a.mkv", ("pcm_s16le", 22050, "stereo")),
        ("a.mkv", ("libopus", 48000, "stereo")),
        ("a.mkv", ("flac", 44100, "quad")),
        ("a.mp4", ("ac3", 48000, "5.1(side)")),
        ("a.mp4", ("libmp3lame", 44100, "stereo")),
    ],
    ids=str,
)
def test_audio_becomes_aac_and_stays_synchronized(tmp_path, name, audio_track):
    clip = write_clip(tmp_path / name, MOVING_FRAMES, audio_tracks=[audio_track])
    output = copy_clip(clip, tmp_path / "out.mp4")
    with av.open(output) as container:
        assert [stream.name for stream in container.streams] == ["h264", "aac"]
    start_time = read_clip(output)[1][0]
    assert find_beep_interval(output) - start_time == pytest.approx([0.4, 1], abs=0.03)


def test_aac_is_copied_unchanged_and_every_track_is_kept(tmp_path):
    audio_tracks = [("aac", 48000, "stereo"), ("ac3", 48000, "mono")]
    clip = write_clip(tmp_path / "a.mp4", MOVING_FRAMES, audio_tracks=audio_tracks)
    output = copy_clip(clip, tmp_path / "out.mp4")
    with av.open(clip) as source, av.open(output) as copy:
        assert list(map(bytes, source.demux(audio=0))) == list(map(bytes, copy.demux(audio=0)))
    assert find_beep_interval(output, 1) == pytest.approx([0.4, 1], abs=0.03)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("codec", ["aac", "ac3"])
def test_the_default_track_stays_the_default(tmp_path, codec, suffix):
    def set_default_track(container, _):
        container.streams.audio[1].disposition = Disposition.default

    clip = write_clip(
        tmp_path / "a.mkv",
        MOVING_FRAMES,
        audio_tracks=[(codec, 48000, "mono")] * 2,
        prepare=set_default_track,
    )
    with av.open(copy_clip(clip, tmp_path / f"out{suffix}")) as container:
        flags = [Disposition.default in stream.disposition for stream in container.streams.audio]
    assert flags == [False, True]


def test_a_gap_is_filled_with_silence(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", MOVING_FRAMES, audio_tracks=[("flac", 48000, "mono")])
    clip_with_gap = remux_clip(
        clip,
        tmp_path / "gap.mkv",
        lambda packet: not (packet.stream.type == "audio" and 50 < packet.pts < 250),
    )
    output = copy_clip(clip_with_gap, tmp_path / "out.mp4")
    assert find_beep_interval(output) == pytest.approx([0.4, 1], abs=0.03)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("codec", ["aac", "ac3", "pcm_s16le"])
@pytest.mark.parametrize("start, end", [(2.01, 5), (0, 3.01), (2.01, 3.01)])
def test_audio_outside_the_edit_list_is_not_stored(tmp_path, start, end, codec, suffix):
    clip = write_clip(
        tmp_path / "a.mov",
        FIVE_SECONDS,
        audio_tracks=[(codec, 48000, "mono")],
        beep_intervals=[(0, start - 0.002), (end + 0.002, 5)],
    )
    output = copy_clip(set_edit_list(clip, (start, end)), tmp_path / f"out{suffix}")
    with av.open(output, options={"ignore_editlist": "1"}) as container:
        packet_count = sum(1 for packet in container.demux(audio=0) if packet.size)
    assert packet_count * 1024 / 48000 == pytest.approx(end - start, abs=0.05)
    assert np.abs(read_stored_samples(output)).max() < 0.1


@pytest.mark.parametrize("codec", ["aac", "ac3", "pcm_s16le"])
def test_audio_stays_synchronized_across_several_edits(tmp_path, codec):
    clip = write_clip(
        tmp_path / "a.mov",
        FIVE_SECONDS,
        audio_tracks=[(codec, 48000, "mono")],
        beep_intervals=[(0, 0.15), (0.45, 0.55), (4.3, 4.36), (4.45, 5)],  # only the third plays
    )
    edits = [(0.2 + 0.4 * index, 0.4 + 0.4 * index) for index in range(11)]
    output = copy_clip(set_edit_list(clip, *edits), tmp_path / "out.mp4")
    assert find_beep_interval(output) == pytest.approx([2.1, 2.16], abs=0.04)
