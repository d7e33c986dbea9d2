"""Users' own augmentation functions: what they are given, and what they may give back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from rcnn_io import boxes as box_ops
from rcnn_io.errors import ConfigError
from rcnn_io.types import Array


@dataclass
class Sample:
    """One decoded record, unmirrored and at its stored size. A function may change it in place."""

    image: Array
    """(h, w, 3) uint8 RGB."""
    boxes: Array
    """(G, 4) float64, inclusive."""
    classes: Array
    """(G,)."""
    masks: Array | None
    """(G, h, w) uint8, with `masks=`."""
    frames: list[Array]
    """`data_ref`, or `data_bef` and `data_aft`, like `image`."""
    ignore_boxes: Array
    """(I, 4) float64."""


Function = Callable[[Sample, Generator], Sample]


def name_of(function: Function) -> str:
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def apply(function: Function, sample: Sample, rng: Generator) -> Sample:
    """The batch's shapes are already fixed, so sizes must stay and boxes must not multiply."""
    shape, count, frames = sample.image.shape, len(sample.boxes), len(sample.frames)
    with_masks = sample.masks is not None
    result = function(sample, rng)

    def require(holds: object, rule: str) -> None:
        if not holds:
            raise ConfigError(f"The augment function {name_of(function)} must {rule}")

    require(isinstance(result, Sample), "return the Sample")
    images = [np.ascontiguousarray(image) for image in (result.image, *result.frames)]
    require(
        len(images) == 1 + frames and all(i.shape == shape and i.dtype == "u1" for i in images),
        f"keep every image uint8 of the shape {shape}. Crop and ScaleJitter change sizes.",
    )
    boxes = box_ops.as_rows("boxes", result.boxes, 4)
    ignored = box_ops.as_rows("ignore_boxes", result.ignore_boxes, 4)
    classes = np.asarray(result.classes).reshape(-1)
    require(len(boxes) <= count, "not add boxes")
    require(box_ops.is_sound(np.vstack([boxes, ignored])).all(), "not invert a box or make it NaN")
    require(len(classes) == len(boxes) and np.all(classes >= 1), "keep a class from 1 for each box")
    masks = None
    if with_masks:
        masks = np.asarray(result.masks) if len(boxes) else np.empty((0, *shape[:2]), np.uint8)
        require(masks.shape == (len(boxes), *shape[:2]), "keep an image-sized mask for each box")
    return Sample(images[0], boxes, classes, masks, images[1:], ignored)
