"""Base anchors, and the pyramid of grids that they are laid out on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rcnn_io import limits, validate
from rcnn_io._native import core
from rcnn_io.errors import ConfigError
from rcnn_io.types import Array, Size

PerLevel = tuple[tuple[float, ...], ...]


def generate_anchors(
    base_size: int = 16,
    ratios: Sequence[float] = (0.5, 1, 2),
    scales: Sequence[float] = (8, 16, 32),
) -> Array:
    """(len(ratios)·len(scales), 4) anchors of the first cell, ratio-major. A ratio is h ÷ w."""
    base_size = validate.whole("base_size", base_size)
    shapes = np.array(validate.numbers("anchor ratios", ratios, positive=True))
    factors = np.array(validate.numbers("anchor scales", scales, positive=True))
    widths = np.round(np.sqrt(base_size**2 / shapes))
    sizes = np.stack([np.outer(widths, factors), np.outer(np.round(widths * shapes), factors)], -1)
    if sizes.min() < 1 or sizes.max() > limits.COORDINATE:
        raise ConfigError(
            f"At stride {base_size}, anchor scales {scales} and ratios {ratios} give sides from "
            f"{sizes.min():g} to {sizes.max():g} pixels. Choose milder ones."
        )
    half, centre = (sizes.reshape(-1, 2) - 1) / 2, (base_size - 1) / 2
    return np.hstack([centre - half, centre + half])


@dataclass(frozen=True)
class Anchors:
    """A single level is a pyramid of one, and differs only in the shape of its tensors."""

    strides: tuple[int, ...]
    scales: PerLevel
    ratios: PerLevel
    border: float
    pyramid: bool

    @classmethod
    def of(cls, strides: Any, scales: Any, ratios: Any, border: float = 0) -> Anchors:
        """One stride is a single level, and a list of them a pyramid."""
        listed = validate.numbers("feat_strides", strides, positive=True)
        if len(listed) > limits.LEVELS:
            raise ConfigError(
                f"feat_strides has {len(listed)} levels. Use {limits.LEVELS} or fewer."
            )
        return cls(
            tuple(validate.whole("a feature stride", stride) for stride in listed),
            _per_level("anchor scales", scales, len(listed)),
            _per_level("anchor ratios", ratios, len(listed)),
            validate.number("allowed_border", border),
            pyramid=np.ndim(strides) > 0,
        )

    @cached_property
    def base(self) -> list[Array]:
        """Each level's anchors, snapped to 2⁻²⁰ so that shifting them is exact.

        With a scale such as 2^(1/3), rounding would otherwise decide ties between cells.
        """
        levels = map(generate_anchors, self.strides, self.ratios, self.scales)
        return [np.round(anchors * 2**20) / 2**20 for anchors in levels]

    def sizes_from_strides(self, height: int, width: int) -> list[Size]:
        return [(math.ceil(height / step), math.ceil(width / step)) for step in self.strides]

    def best_overlaps(self, boxes: Array, sizes: Array) -> Array:
        """Each box's best IoU with any anchor over an image of its row of `sizes`."""
        best = np.zeros(len(boxes))
        boxes, sizes = (
            np.ascontiguousarray(boxes, np.float64),
            np.ascontiguousarray(sizes, np.int32),
        )
        for stride, base in zip(self.strides, self.base):
            core.best_overlaps(boxes, sizes, base, stride, self.border, best)
        return best


def _per_level(name: str, values: Any, levels: int) -> PerLevel:
    listed = isinstance(values, (list, tuple)) or np.ndim(values) > 0
    if not (listed and len(values) and np.ndim(values[0])):
        return (validate.numbers(name, values, positive=True),) * levels
    if len(values) != levels:
        raise ConfigError(
            f"{name} has {len(values)} lists for {levels} levels. Give one list, or one per level."
        )
    return tuple(validate.numbers(name, level, positive=True) for level in values)
