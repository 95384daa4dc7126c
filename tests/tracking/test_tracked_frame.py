import copy
import pickle

import pytest

from facedetect import TrackedFace, TrackedFrame

FACES = [TrackedFace(1, 2, 3, 4, 0.5, id=7)]


@pytest.fixture
def result():
    result = TrackedFrame(3, 0.1, FACES)
    result.width, result.height, result.kept = 320, 240, (2,)
    return result


@pytest.mark.parametrize(
    "make_copy",
    [
        copy.copy,
        copy.deepcopy,
        copy.replace,
        TrackedFrame._replace,
        lambda result: pickle.loads(pickle.dumps(result)),
    ],
)
def test_copy_keeps_the_size_and_unpacks_as_three_fields(result, make_copy):
    duplicate = make_copy(result)
    assert (duplicate.width, duplicate.height, duplicate.kept) == (320, 240, (2,))
    assert tuple(duplicate) == (3, 0.1, FACES)


@pytest.mark.parametrize("replace", [copy.replace, TrackedFrame._replace])
def test_replace_changes_only_the_named_fields(result, replace):
    changed = replace(result, faces=[], width=100)
    assert (*changed, changed.width, changed.height) == (3, 0.1, [], 100, 240)
    assert (result.faces, result.width) == (FACES, 320)
    with pytest.raises(TypeError, match="depth"):
        replace(result, depth=1)
