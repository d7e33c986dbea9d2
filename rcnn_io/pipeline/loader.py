"""What every loader does. A subclass only says what a batch looks like."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np

from rcnn_io import validate
from rcnn_io.errors import ConfigError
from rcnn_io.pipeline.memory import Block
from rcnn_io.pipeline.plan import Part
from rcnn_io.pipeline.recipe import Recipe
from rcnn_io.pipeline.state import Checkpointer
from rcnn_io.pipeline.stream import Origin, Place, Stream
from rcnn_io.types import Array, Shape

B = TypeVar("B")
L = TypeVar("L", bound="Loader[Any]")
NamedShapes = list[tuple[str, Shape]]


class Batch:
    """What every batch says about itself, beside its tensors."""

    index: Array
    """The roidb row of each image."""
    pad: int
    """How many images at the end only fill the batch."""
    im_info: Array
    """(N, 3), whether or not it is an input."""
    _origin: Origin

    def _set_origin(self, origin: Origin) -> None:
        self._origin, self.pad = origin, origin.pad
        self.index = np.array([sample.row for sample in origin.samples])
        rows = [(*sample.warp.padded, sample.warp.scale) for sample in origin.samples]
        self.im_info = np.array(rows, np.float32)

    def _inputs(self) -> list[dict[str, Array]]:
        """Each part's data tensors, under the names that they have without `rename`."""
        raise NotImplementedError


class Loader(ABC, Generic[B]):
    def __init__(self, recipe: Recipe, new_block: Callable[[int], Block]) -> None:
        self._recipe, self._checkpointer = recipe, Checkpointer(recipe)
        self._stream = Stream(recipe, new_block)
        self._parts = self._stream.upcoming()
        self._first_call: float | None = None
        self._seconds = 0.0
        self.batch_size, self.size = recipe.options.batch_size, len(recipe.columns)
        self.slices = list(recipe.slices)
        self.data_name = [recipe.names[key] for key in recipe.data_keys]
        self.label_name = [recipe.names[key] for key in recipe.label_keys]

    @abstractmethod
    def _deliver(self, tensors: list[dict[str, Any]], origin: Origin) -> B: ...

    def _describe(self, name: str, shape: Shape, dtype: str) -> Any:
        return name, shape

    def next(self) -> B:
        self._first_call = self._first_call or perf_counter()
        tensors, self._parts, origin = self._stream.next()
        self._seconds = perf_counter() - self._first_call
        return self._deliver(tensors, origin)

    def __next__(self) -> B:
        return self.next()

    def __iter__(self) -> Iterator[B]:
        return self

    def __len__(self) -> int:
        """Batches in an epoch. It is the same in every epoch and on every part."""
        return self._stream.schedule.batches

    def __enter__(self: L) -> L:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the workers. Batches that were delivered stay valid."""
        self._stream.close()

    @property
    def epoch(self) -> int:
        return self._stream.place.epoch

    def reset(self) -> None:
        """Starts the next epoch, if a batch was drawn from this one."""
        if self._stream.place.position:
            self.set_epoch(self.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        self._seek(Place(validate.whole("epoch", epoch, 0), 0))

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """Plain JSON for the place after the last batch delivered, or after the given one.

        `Module.fit` draws a batch ahead: in a callback, pass `after=param.locals["data_batch"]`.
        """
        place = self._stream.place
        if after is not None:
            place = Place(after._origin.place.epoch, after._origin.place.position + 1)
        return self._checkpointer.save(place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A state from the end of an epoch resumes at the start of the next."""
        place, seed = self._checkpointer.load(state)
        self._seek(place if place.position < len(self) else Place(place.epoch + 1, 0), seed)

    def stats(self) -> dict[str, Any]:
        """Figures over all batches delivered so far. docs/speed.md explains them."""
        return self._stream.tally.summary(self._seconds, len(self._stream.skipped))

    @property
    def provide_data(self) -> list[Any]:
        """Of the batch last delivered or, at the start of an epoch, of the next one."""
        return self._provide(self._recipe.data_keys)

    @property
    def provide_label(self) -> list[Any]:
        return self._provide(self._recipe.label_keys)

    @property
    def provide_data_single(self) -> list[Any]:
        return self._descriptions(self._parts[0], self._recipe.data_keys)

    @property
    def provide_label_single(self) -> list[Any]:
        return self._descriptions(self._parts[0], self._recipe.label_keys)

    def infer_shape(
        self,
        max_data_shape: Sequence[tuple[str, Shape]] | None = None,
        max_label_shape: Sequence[tuple[str, Shape]] | None = None,
    ) -> tuple[NamedShapes, NamedShapes]:
        """`max_data_shape` and the label shapes that go with it.

        Without it, shapes that no batch exceeds. A Module that is bound to those never reallocates.
        """
        recipe, planner = self._recipe, self._stream.planner
        if max_data_shape:
            shapes, name = {entry[0]: entry[1] for entry in max_data_shape}, recipe.names["data"]
            if len(shapes.get(name, ())) != 4:
                raise ConfigError(f"max_data_shape needs the entry ({name!r}, (N, 3, H, W))")
            images, _, *size = shapes[name]
            part = planner.layout(images, validate.size("max_data_shape", size), 1)
        else:
            part = planner.largest(max(rows.stop - rows.start for rows in recipe.parts))
        data = list(max_data_shape or self._descriptions(part, recipe.data_keys))
        labels = self._descriptions(part, recipe.label_keys)
        others = [entry for entry in max_label_shape or () if entry[0] not in self.label_name]
        return data, labels + others

    def _seek(self, place: Place, seed: int | None = None) -> None:
        self._stream.seek(place, seed)
        self._parts = self._stream.upcoming()

    def _descriptions(self, part: Part, keys: list[str]) -> list[Any]:
        return [self._describe(self._recipe.names[key], *part.tensors[key]) for key in keys]

    def _provide(self, keys: list[str]) -> list[Any]:
        described = [self._descriptions(part, keys) for part in self._parts]
        return described if self._recipe.options.per_device else described[0]
