"""The loader state that users store. docs/formats.md describes it; version 1 must always load."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields
from functools import cached_property
from typing import Annotated, Any

import msgspec

from rcnn_io import files
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.pipeline.recipe import Recipe
from rcnn_io.pipeline.stream import Place
from rcnn_io.sample import custom
from rcnn_io.sample.augment import Transform

VERSION = 1
# These do not change what a batch holds. Every part is at the same place, so one state serves all.
_FREE = {"workers", "prefetch", "prefetch_bytes", "timeout", "max_skipped", "part_index", "seed"}
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _State(msgspec.Struct):
    version: int
    seed: _Count
    epoch: _Count
    batch: _Count
    records: int
    digest: str
    options: dict[str, str]


class Checkpointer:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def save(self, place: Place) -> dict[str, Any]:
        recipe = self._recipe
        state = _State(
            VERSION, recipe.seed, *place, len(recipe.columns), self._digest, self._options()
        )
        return msgspec.structs.asdict(state)

    def load(self, saved: Mapping[str, Any]) -> tuple[Place, int]:
        """The place and the seed of a state that belongs to this data set and these options."""
        recipe = self._recipe
        if isinstance(saved, Mapping) and saved.get("version", VERSION) != VERSION:
            raise ConfigError(
                f"The state has format version {saved['version']!r}, and this release reads "
                f"version {VERSION}. Upgrade rcnn_io."
            )
        try:
            state = msgspec.convert(saved, _State)
        except msgspec.ValidationError as error:
            raise ConfigError(f"This is not what state_dict() returns: {error}") from error
        if (state.records, state.digest) != (len(recipe.columns), self._digest):
            raise DataError(
                f"The state is of another data set: it had {state.records} records, this roidb has "
                f"{len(recipe.columns)}, and their names, sizes, boxes or order differ. "
                "Load the same roidb, or start an epoch afresh with set_epoch()."
            )
        then, now = dict(state.options), self._options()
        if recipe.options.seed is not None:
            then["seed"], now["seed"] = str(state.seed), str(recipe.seed)
        changes = [
            f"{name} was {then.get(name, 'the default')} and is {now.get(name, 'the default')}"
            for name in sorted({*then, *now})
            if then.get(name) != now.get(name)
        ]
        if changes:
            raise ConfigError(
                f"The state was saved with other options: {'; '.join(changes)}. "
                "Restore them, or start an epoch afresh with set_epoch()."
            )
        return Place(state.epoch, state.batch), state.seed

    @cached_property
    def _digest(self) -> str:
        """Leaves the images' folders out, so a data set may be moved or packed."""
        columns = self._recipe.columns
        names = (files.name_of(record["image"]).rpartition("/")[2] for record in columns.rest)
        digest = hashlib.sha256("\n".join(names).encode(errors="backslashreplace"))
        for name in ("heights", "widths", "flipped", "starts", "boxes", "classes"):
            digest.update(getattr(columns, name).tobytes())
        return digest.hexdigest()[:32]

    def _options(self) -> dict[str, str]:
        """Only what differs from its default, so that a new option leaves old states valid."""
        recipe = self._recipe
        values = {**_changed(recipe.cfg), **_changed(recipe.options), "inputs": recipe.inputs}
        if recipe.labeller:
            values.update({f"anchor {k}": v for k, v in asdict(recipe.labeller.anchors).items()})
        if len(recipe.parts) > 1:
            values["images per device"] = [part.stop - part.start for part in recipe.parts]
        return {
            name: json.dumps(value, default=_describe, sort_keys=True)
            for name, value in values.items()
            if name not in _FREE
        }


def _changed(settings: Any) -> dict[str, Any]:
    values = ((f.name, getattr(settings, f.name), f.default) for f in fields(settings))
    return {
        name: value
        for name, value, default in values
        if (default is MISSING or value != default) and value != {}
    }


def _describe(step: Any) -> Any:
    if isinstance(step, Transform):
        return {type(step).__name__: _changed(step)}
    return custom.name_of(step)
