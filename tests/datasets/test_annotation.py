"""The held-out split."""

from facedetect.datasets import is_held_out


def test_split_depends_only_on_the_stem():
    held_out = [is_held_out(f"a/{n}.jpg") for n in range(2000)]
    assert held_out == [is_held_out(f"b/{n}.webp") for n in range(2000)]
    assert 160 < sum(held_out) < 240
    assert not is_held_out("x.jpg", 0) and is_held_out("x.jpg", 1)
