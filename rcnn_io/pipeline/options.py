"""The options that all loaders share. docs/api.md describes each."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from rcnn_io import validate
from rcnn_io.errors import ConfigError
from rcnn_io.sample import frames
from rcnn_io.sample.augment import Transform
from rcnn_io.sample.custom import Function
from rcnn_io.targets.labels import LabelOptions
from rcnn_io.types import Size


@dataclass(frozen=True)
class Options(LabelOptions):
    # Which records
    batch_size: int = 1
    shuffle: bool = False
    aspect_grouping: bool | int = False
    repeat_threshold: float | None = None
    last_batch: str = "discard"
    seed: int | None = None
    num_parts: int = 1
    part_index: int = 0
    on_error: str = "raise"
    max_skipped: float = 0.01
    # Which tensors
    per_device: bool = False
    pad_to: int | Size | None = None
    pad_boxes_to: int | None = None
    masks: str | None = None
    frames: str | None = None
    augment: Sequence[Transform | Function] = ()
    dtype: str = "float32"
    rename: Mapping[str, str] | None = None
    # How they are made
    workers: int | None = None
    prefetch: int | None = None
    prefetch_bytes: int = 2**30
    timeout: float | None = 120.0

    @classmethod
    def of(cls, **given: Any) -> Options:
        validate.known("a loader option", given, [field.name for field in fields(cls)])
        return cls(**given)

    def __post_init__(self) -> None:
        super().__post_init__()

        def check(name: str, rule: Any, *bounds: Any) -> None:
            value = getattr(self, name)
            if not (value is None and name in _MAY_BE_NONE):
                validate.store(self, **{name: rule(name, value, *bounds)})

        for name in ("batch_size", "num_parts", "pad_boxes_to", "prefetch", "prefetch_bytes"):
            check(name, validate.whole)
        for name in ("seed", "part_index", "workers"):
            check(name, validate.whole, 0)
        check("shuffle", validate.flag)
        check("per_device", validate.flag)
        if not isinstance(self.aspect_grouping, bool):
            check("aspect_grouping", validate.whole, 0)
        check("repeat_threshold", validate.share)
        check("max_skipped", validate.share)
        check("timeout", validate.number, 0.001)
        check("last_batch", validate.choice, ("discard", "pad"))
        check("on_error", validate.choice, ("raise", "skip"))
        check("masks", validate.choice, (None, "full", "box"))
        check("frames", validate.choice, frames.NAMES)
        check("pad_to", validate.size if np.ndim(self.pad_to or 0) else validate.whole)
        check("dtype", _dtype)
        validate.store(self, augment=_augment(self.augment), rename=_rename(self.rename))
        if self.part_index >= self.num_parts:
            raise ConfigError(f"part_index must be below num_parts={self.num_parts}, from 0")
        if self.num_parts > 1 and self.seed is None and (self.shuffle or self.repeat_threshold):
            raise ConfigError(
                "Shuffled parts would overlap without a shared seed. Give each the same seed=."
            )

    @property
    def worker_count(self) -> int:
        """More threads than cores, because beside a busy Python thread most wait for the GIL."""
        if self.workers is not None:
            return self.workers
        return min(len(os.sched_getaffinity(0)) + 4, 16)

    @property
    def prefetch_count(self) -> int:
        """By default, two images for each worker."""
        if self.worker_count == 0:
            return 1
        return self.prefetch or max(2, -(-2 * self.worker_count // self.batch_size))


_MAY_BE_NONE = {field.name for field in fields(Options) if field.default is None} | {"timeout"}


def device_slices(batch_size: int, devices: int | None, work_load_list: Any) -> list[slice]:
    """The rows of each device, exactly as `mx.mod.Module` splits them."""
    if work_load_list is None:
        work_load_list = [1] * (devices or 1)
    loads = validate.numbers("work_load_list", work_load_list, devices, positive=True)
    ends = np.cumsum([round(load * batch_size / sum(loads)) for load in loads]).tolist()
    ends = [min(end, batch_size) for end in ends[:-1]] + [batch_size]
    slices = list(map(slice, [0, *ends], ends))
    if any(part.start == part.stop for part in slices):
        raise ConfigError(
            f"batch_size={batch_size} leaves a device with no image: work_load_list "
            f"{list(work_load_list)} splits it into {[part.stop - part.start for part in slices]}. "
            "batch_size counts the images of all devices; make it a multiple of the summed loads."
        )
    return slices


def _dtype(name: str, value: Any) -> str:
    plain = value if isinstance(value, str) else getattr(value, "__name__", str(value))
    return validate.choice(name, plain, ("float32", "uint8"))


def _augment(steps: Any) -> tuple[Transform | Function, ...]:
    steps = () if steps is None else steps
    if not isinstance(steps, (list, tuple)) or not all(
        isinstance(step, Transform) or (callable(step) and not isinstance(step, type))
        for step in steps
    ):
        raise ConfigError(f"augment must be a list such as [Flip(), my_function], not {steps!r}")
    return tuple(steps)


def _rename(names: Any) -> dict[str, str]:
    names = {} if names is None else names
    if not isinstance(names, Mapping) or not all(isinstance(new, str) for new in names.values()):
        raise ConfigError(f"rename must be a dict such as {{'label': 'rpn_label'}}, not {names!r}")
    return dict(names)
