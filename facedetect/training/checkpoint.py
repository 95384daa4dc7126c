"""The checkpoint file from which an interrupted run resumes."""

import os
from collections.abc import Callable
from pathlib import Path

from facedetect.errors import FacedetectError
from facedetect.io.output_transaction import OutputTransaction
from facedetect.model.history import TrainingHistory
from facedetect.model.serialization import load_model, serialize_model
from facedetect.model.types import Model


class Checkpoint:
    """The file `OUTPUT.checkpoint`. It is replaced or deleted only while it belongs to this run.

    Args:
        output_path: The path of the finished model.
        report: Called with each line for the user.

    Raises:
        FacedetectError: If the path is taken by anything but a checkpoint or an empty file.
    """

    def __init__(self, output_path: Path, report: Callable[[str], None]) -> None:
        self.path = output_path.with_name(f"{output_path.name}.checkpoint")
        self._report = report
        self._own_content = b""  # what this run last wrote, or resumed from
        self._has_warned = False
        self._load()

    def resume(self, history: TrainingHistory) -> Model | None:
        """Return the saved model, or None if there is none.

        Raises:
            FacedetectError: If it was saved by a run other than the one that `history` begins.
        """
        if (model := self._load()) is None:
            return None
        saved = TrainingHistory.from_json(model.training)
        for difference, is_equal in (
            ("other data", saved.data_sha256 == history.data_sha256),
            ("another version", saved.version == history.version),
            ("other settings", saved.settings == history.settings),
        ):
            if not is_equal:
                raise FacedetectError(
                    f"{self.path}: is the checkpoint of a run with {difference}; delete it to "
                    "start again, or choose another output"
                )
        self._own_content = self.path.read_bytes()
        self._report(f"resuming after stage {len(saved.stages)}, from {self.path}")
        return model

    def save(self, model: Model) -> None:
        """Replace the checkpoint with `model`, unless another file has taken its place."""
        if not self._is_replaceable():
            if not self._has_warned:
                self._report(f"warning: {self.path}: is no longer this run's, and is not updated")
            self._has_warned = True
            return
        content = serialize_model(model, self.path)
        # A separate transaction, because a checkpoint must survive the failure of its run.
        with OutputTransaction(overwrite=True) as transaction:
            transaction.write_bytes(self.path, content)
        self._own_content = content

    def delete(self) -> None:
        """Delete the checkpoint, unless another file has taken its place."""
        if self._is_replaceable():
            with OutputTransaction(overwrite=True) as transaction:
                transaction.delete(self.path)

    def _read_content(self) -> bytes | None:
        """Return the file's bytes: b"" if it is missing, and None if it is not a regular file."""
        if not os.path.lexists(self.path):
            return b""
        if self.path.is_symlink() or not self.path.is_file():
            return None
        return self.path.read_bytes()

    def _is_replaceable(self) -> bool:
        return self._read_content() in (b"", self._own_content)

    def _load(self) -> Model | None:
        content = self._read_content()
        if content == b"":
            return None
        error = FacedetectError(
            f"{self.path}: exists and is not a checkpoint; move it, or choose another output"
        )
        if content is None:
            raise error
        try:
            model = load_model(self.path)
        except FacedetectError as cause:
            raise error from cause
        history = TrainingHistory.from_json(model.training)
        if not history.stages or history.validation:  # a foreign model, or a finished one
            raise error
        return model
