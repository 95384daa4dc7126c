"""The keys that each format version from 2 on stores, and the fields that they map to.

A released version's keys never change, so a field can be renamed by editing only its value here.
To add a step type or a key, append a new `FormatSchema` to SCHEMAS, derived from the last one.
"""

import dataclasses
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from facedetect.errors import require
from facedetect.features.patches import Patch
from facedetect.model.archive import ModelArchive, encode_archive
from facedetect.model.types import Cascade, FernScan, Forest, Model, Regression, Step

# Stored key -> field name, in the order of writing. A key that maps to None is written with its
# default value and ignored on reading.
type KeyMap = Mapping[str, str | None]


@dataclass(frozen=True)
class StepSchema:
    """How one step type is stored.

    Attributes:
        step_type: The step's class.
        setting_keys: The keys of the step's object in the header.
        array_keys: The step's arrays, which are stored as "<step index>.<key>".
    """

    step_type: type[Step]
    setting_keys: KeyMap
    array_keys: Mapping[str, str]

    def can_store(self, step: Step) -> bool:
        """Return whether every field of `step` that has no key is at its default."""
        stored_names = {*self.setting_keys.values(), *self.array_keys.values()}
        return all(
            field.name in stored_names or getattr(step, field.name) == field.default
            for field in dataclasses.fields(step)
        )


@dataclass(frozen=True)
class FormatSchema:
    """One format version.

    Attributes:
        version: The header's "version".
        model_keys: The header's keys for the model's own settings.
        step_schemas: The step types, by the value of a step's "step" key.
        defaults: The values of the keys that a file may omit.
    """

    version: int
    model_keys: KeyMap
    step_schemas: Mapping[str, StepSchema]
    defaults: Mapping[str, Any]

    def can_store(self, model: Model) -> bool:
        """Return whether this version has every step type and setting that `model` uses."""
        schemas = {schema.step_type: schema for schema in self.step_schemas.values()}
        return all(
            type(step) in schemas and schemas[type(step)].can_store(step) for step in model.steps
        )

    def read_model(self, archive: ModelArchive) -> Model:
        """Return the model in `archive`, which still has to be validated."""
        header = dict(archive.header)
        stored_steps = header.pop("steps", None)
        if not isinstance(stored_steps, list):
            raise ValueError(f"steps must be a list, got {reprlib.repr(stored_steps)}")
        steps = []
        for index, stored_step in enumerate(stored_steps):
            try:
                steps.append(self._read_step(archive, index, stored_step))
            except ValueError as error:
                raise ValueError(f"step {index}: {error}") from error
        return Model(tuple(steps), **read_settings(self.defaults, header, self.model_keys))

    def encode_model(self, model: Model) -> bytes:
        """Return the contents of a file of this version that holds `model`."""
        names = {schema.step_type: name for name, schema in self.step_schemas.items()}
        stored_steps = []
        arrays = {}
        for index, step in enumerate(model.steps):
            name = names[type(step)]
            schema = self.step_schemas[name]
            stored_steps.append({"step": name, **self._get_settings(step, schema.setting_keys)})
            for key, field_name in schema.array_keys.items():
                arrays[f"{index}.{key}"] = getattr(step, field_name)
        header = {"steps": stored_steps, **self._get_settings(model, self.model_keys)}
        return encode_archive(self.version, header, arrays)

    def _read_step(self, archive: ModelArchive, index: int, stored: Any) -> Step:
        if not isinstance(stored, dict):
            raise ValueError(f"must be a JSON object, got {reprlib.repr(stored)}")
        name = stored.pop("step", None)
        require(
            isinstance(name, str) and name in self.step_schemas,
            f"step must be one of {', '.join(self.step_schemas)}, got {reprlib.repr(name)}",
        )
        schema = self.step_schemas[name]
        fields = read_settings(self.defaults, stored, schema.setting_keys)
        if "patches" in fields:
            fields["patches"] = _read_patches(fields["patches"])
        for key, field_name in schema.array_keys.items():
            fields[field_name] = archive.read_array(f"{index}.{key}")
        return schema.step_type(**fields)

    def _get_settings(self, source: Model | Step, keys: KeyMap) -> dict[str, Any]:
        return {
            key: getattr(source, field_name) if field_name else self.defaults[key]
            for key, field_name in keys.items()
        }


def read_settings(
    defaults: Mapping[str, Any], stored: Mapping[str, Any], keys: KeyMap
) -> dict[str, Any]:
    """Return the values of a header object by field name, with lists converted to tuples.

    Raises:
        ValueError: `stored` has a key that is not in `keys`, or lacks one that has no default.
    """
    for key in stored:
        require(key in keys, f"unknown key {key!r}")
    values = {**defaults, **stored}
    fields = {}
    for key, field_name in keys.items():
        if field_name:
            require(key in values, f"key {key!r} is missing")
            value = values[key]
            fields[field_name] = tuple(value) if isinstance(value, list) else value
    return fields


def _read_patches(stored: Any) -> tuple[Patch, ...]:
    """Convert rows of (x, y, w, h, object_height[, plane[, anchor]])."""
    try:
        return tuple(Patch(*row) for row in stored)
    except TypeError as error:
        message = f"patches must be lists of 5 to 7 numbers, got {reprlib.repr(stored)}"
        raise ValueError(message) from error


_FEATURE_KEYS = frozendict(rectangles="rectangles", weights="weights", channels="channels")
_LATER_STEP_KEYS = frozendict(
    patches="patches",
    merge="merge_iou_threshold",
    margin="suppression_margin",
    window="window",
    box="box",
)

VERSION_2 = FormatSchema(
    version=2,
    model_keys=frozendict(
        size="default_min_size",
        scale_step="scale_step",
        lenience="small_level_score_bias",
        calibration="calibration",
        min_score="min_score",
        training="training",
    ),
    step_schemas=frozendict(
        cascade=StepSchema(
            Cascade,
            setting_keys=frozendict(
                patches="patches", merge=None, margin=None, kind="kind", window="window", box="box"
            ),
            array_keys=frozendict(
                _FEATURE_KEYS,
                thresholds="thresholds",
                children="children",
                votes="votes",
                subsets="subsets",
                tree_sizes="tree_sizes",
                stage_sizes="stage_sizes",
                stage_thresholds="stage_thresholds",
                stage_margins="stage_margins",
            ),
        ),
        forest=StepSchema(
            Forest,
            setting_keys=frozendict(
                _LATER_STEP_KEYS, carried="prior_score_weight", sure="early_accept_threshold"
            ),
            array_keys=frozendict(
                _FEATURE_KEYS,
                lows="bin_origins",
                widths="bin_widths",
                tests="feature_indices",
                splits="split_bins",
                votes="votes",
                stage_sizes="stage_sizes",
                stage_thresholds="stage_thresholds",
            ),
        ),
        regression=StepSchema(
            Regression, setting_keys=_LATER_STEP_KEYS, array_keys=frozendict(weights="weights")
        ),
    ),
    defaults=frozendict(patches=(), merge=0.0, margin=0.0, carried=1.0, sure=0.0, lenience=0.0),
)

_FOREST_2 = VERSION_2.step_schemas["forest"]
VERSION_3 = replace(
    VERSION_2,
    version=3,
    step_schemas=frozendict(
        VERSION_2.step_schemas,
        forest=replace(
            _FOREST_2,
            setting_keys=frozendict(
                _FOREST_2.setting_keys, early_accept_bonus="early_accept_bonus"
            ),
        ),
        fern_scan=StepSchema(
            FernScan,
            setting_keys=frozendict(
                window="window", box="box", vote_scale="vote_scale", score_offset="score_offset"
            ),
            array_keys=frozendict(
                boxes="boxes",
                thresholds="thresholds",
                votes="votes",
                stage_thresholds="stage_thresholds",
            ),
        ),
    ),
)

SCHEMAS = (VERSION_2, VERSION_3)  # oldest first
