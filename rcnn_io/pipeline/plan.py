"""Draws a batch's random choices and works out its shapes, from the records' sizes alone."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rcnn_io import limits, validate
from rcnn_io.errors import ConfigError
from rcnn_io.pipeline.recipe import Recipe, Tensor
from rcnn_io.sample import frames
from rcnn_io.sample.augment import size_bound
from rcnn_io.sample.warp import IDENTITY, View, Warp, mirroring, round_up
from rcnn_io.types import Array, Size

# The trainer, its executor and the prefetcher each hold a batch.
_LARGEST_TENSOR_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4
_CACHED_SIZES = 4096


class SamplePlan(NamedTuple):
    row: int
    warp: Warp
    offsets: tuple[int, ...]
    anchor_seed: int
    rng: Generator | None
    """Goes on to the user's functions."""


class Part(NamedTuple):
    """The images that share tensors: the whole batch, or with `per_device` one device's."""

    samples: Sequence[SamplePlan]
    size: Size
    feature_sizes: Sequence[Size]
    tensors: dict[str, Tensor]


def plan_sample(recipe: Recipe, row: int, key: int) -> SamplePlan:
    """`key` is 128 random bits. A generator is slow to make, so there is one only if needed."""
    columns, cfg = recipe.columns, recipe.cfg
    size = int(columns.heights[row]), int(columns.widths[row])
    scale, anchor_seed = divmod(key, 2**64)
    matrix = mirroring(size[1]) if columns.flipped[row] else IDENTITY
    view = View(matrix, size, cfg.scales[scale % len(cfg.scales)])
    offsets, rng = tuple[int, ...](), None
    if recipe.frames or recipe.options.augment:
        rng = np.random.default_rng(key)
        offsets = frames.draw_offsets(recipe.frames, cfg, rng)
        for transform in recipe.transforms:
            view = transform._draw(view, rng)
    return SamplePlan(row, Warp(size, view, cfg.image_stride), offsets, anchor_seed, rng)


class Planner:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._feature_sizes: dict[Size, Sequence[Size]] = {}

    def part(self, samples: Sequence[SamplePlan]) -> Part:
        for sample in samples:
            self._check_fit(sample.row, sample.warp.padded)
        height, width = (max(sample.warp.padded[axis] for sample in samples) for axis in (0, 1))
        boxes = max(self._recipe.box_counts[sample.row] for sample in samples)
        part = self.layout(len(samples), self._padded((height, width)), boxes)
        self._check_bytes(part.tensors, "A batch")
        return part._replace(samples=samples)

    def layout(self, images: int, size: Size, boxes: int) -> Part:
        """The tensors of `images` images of a padded size, with at most `boxes` boxes each."""
        data = self._data(images, size, boxes)
        if size not in self._feature_sizes:
            if len(self._feature_sizes) >= _CACHED_SIZES:
                self._feature_sizes.clear()
            self._feature_sizes[size] = self._infer(size)
        sizes = self._feature_sizes[size]
        return Part((), size, sizes, {**data, **self._recipe.label_tensors(images, sizes)})

    def largest(self, images: int) -> Part:
        """Tensors that no batch exceeds."""
        height, width = self._size_bound or self._record_sizes.max(0).tolist()
        return self.layout(images, self._padded((height, width)), self._recipe.box_counts.max())

    def check_records(self) -> None:
        """Refuses now what some later batch would certainly be refused for."""
        recipe, options = self._recipe, self._recipe.options
        if self._size_bound is None and isinstance(options.pad_to, tuple):
            for row in self._record_sizes.argmax(0):
                self._check_fit(row, tuple(self._record_sizes[row].tolist()))
        if self._size_bound is None and options.masks == "full":
            row = (self._record_sizes.prod(1) * recipe.box_counts).argmax()
            size = self._padded(tuple(self._record_sizes[row].tolist()))
            images = min(part.stop - part.start for part in recipe.parts)
            data = self._data(images, size, recipe.box_counts[row])
            self._check_bytes(data, f"A batch with {recipe.columns.describe(row)}")

    @cached_property
    def _size_bound(self) -> Size | None:
        cfg = self._recipe.cfg
        bound = size_bound(self._recipe.transforms, max(long for _, long in cfg.scales))
        return bound and (
            round_up(bound[0], cfg.image_stride),
            round_up(bound[1], cfg.image_stride),
        )

    @cached_property
    def _record_sizes(self) -> Array:
        """(records, 2): the largest size that SCALES and the image stride give each record."""
        columns, cfg = self._recipe.columns, self._recipe.cfg
        keys = columns.heights.astype(np.int64) << 32 | columns.widths
        distinct, which = np.unique(keys, return_inverse=True)
        sizes = [
            [
                Warp(size, View(IDENTITY, size, sides), cfg.image_stride).padded
                for sides in cfg.scales
            ]
            for size in (divmod(key, 2**32) for key in distinct.tolist())
        ]
        return np.asarray(np.array(sizes, np.int64).max(1)[which])

    def _data(self, images: int, size: Size, boxes: int) -> dict[str, Tensor]:
        rows = round_up(max(int(boxes), 1), self._recipe.options.pad_boxes_to)
        return self._recipe.data_tensors(images, size, rows)

    def _padded(self, size: Size) -> Size:
        pad_to = self._recipe.options.pad_to
        if isinstance(pad_to, tuple):
            return pad_to
        return round_up(size[0], pad_to), round_up(size[1], pad_to)

    def _infer(self, size: Size) -> Sequence[Size]:
        recipe = self._recipe
        if recipe.labeller is None:
            return ()
        anchors = recipe.labeller.anchors
        if recipe.feature_sizes is None:
            return anchors.sizes_from_strides(*size)
        data = self._data(recipe.slices[0].stop, size, 1)
        found = recipe.feature_sizes(size, {recipe.names[key]: data[key].shape for key in data})
        sizes = [validate.size("a feature size", each) for each in found]
        if len(sizes) != len(anchors.strides):
            raise ConfigError(
                f"There are {len(sizes)} feature maps for the strides {anchors.strides}. "
                "Give one output for each stride, in the same order."
            )
        for stride, cells in zip(anchors.strides, sizes):
            # Unpadded convolutions and pooling conventions cost or add a few cells.
            if any(
                abs(n - side / stride) > max(1.5, side / stride / 4) for n, side in zip(cells, size)
            ):
                raise ConfigError(
                    f"The feature stride {stride} contradicts the network: an input of {size} "
                    f"gives a map of {cells}, a stride of about {max(size) / max(cells):.0f}. "
                    "Correct feat_stride or feat_strides, or the order of the levels."
                )
        return sizes

    def _check_fit(self, row: int, size: Size) -> None:
        pad_to = self._recipe.options.pad_to
        if isinstance(pad_to, tuple) and (size[0] > pad_to[0] or size[1] > pad_to[1]):
            raise ConfigError(
                f"{self._recipe.columns.describe(row)} is resized to {size}, which does not fit "
                f"pad_to={pad_to}. Raise pad_to, or lower SCALES."
            )

    def _check_bytes(self, tensors: Mapping[str, Tensor], subject: str) -> None:
        for name, (shape, _) in tensors.items():
            count = math.prod(shape)
            if count > limits.TENSOR_ELEMENTS - 1024 or 4 * count > _LARGEST_TENSOR_BYTES:
                full = name == "gt_masks" and self._recipe.options.masks == "full"
                raise ConfigError(
                    f"{subject} needs {name} of the shape {shape}, {4 * count / 2**30:.1f} GiB: "
                    "too large for one MXNet tensor or a quarter of this machine's memory. "
                    + ('Use masks="box".' if full else "Lower batch_size or SCALES.")
                )
