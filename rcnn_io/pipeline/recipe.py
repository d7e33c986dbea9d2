"""Everything that a batch depends on besides its position, and the tensors that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rcnn_io import validate
from rcnn_io.config import Config
from rcnn_io.errors import ConfigError
from rcnn_io.pipeline.options import Options
from rcnn_io.roidb import Columns
from rcnn_io.sample import frames
from rcnn_io.sample.augment import Transform
from rcnn_io.sample.pixels import CHANNELS
from rcnn_io.targets.anchors import Anchors
from rcnn_io.targets.labels import INDICES, Labeller
from rcnn_io.types import Shape, Size

FeatureSizes = Callable[[Size, Mapping[str, Shape]], Sequence[Size]]
"""From a padded size, and one device's input shapes by their final names, to each level's size."""


class Tensor(NamedTuple):
    shape: Shape
    dtype: str = "float32"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def training_inputs(cfg: Config) -> tuple[str, ...]:
    return ("im_info", "gt_boxes") if cfg.end2end else ()


class Recipe:
    """`inputs` names what follows the images: `im_info`, `gt_boxes` or `rois`."""

    def __init__(
        self,
        columns: Columns,
        cfg: Config,
        options: Options,
        slices: list[slice],
        inputs: tuple[str, ...],
        anchors: Anchors | None = None,
        feature_sizes: FeatureSizes | None = None,
    ) -> None:
        self.columns, self.cfg, self.options, self.slices = columns, cfg, options, slices
        self.inputs, self.feature_sizes = inputs, feature_sizes
        self.seed = int(np.random.randint(2**31)) if options.seed is None else options.seed
        self.labeller = Labeller(anchors, cfg, options) if anchors else None
        self.frames = options.frames or (frames.mode_of(cfg) if anchors else None)
        self.images = ("data", *frames.NAMES[self.frames])
        self.transforms = [step for step in options.augment if isinstance(step, Transform)]
        self.functions = [step for step in options.augment if not isinstance(step, Transform)]
        self.parts = slices if options.per_device else [slice(0, options.batch_size)]
        self.uses_boxes = bool(anchors or {"gt_boxes", "rois"} & set(inputs))
        self.box_counts = columns.count((columns.classes == 0) == ("rois" in inputs))
        """How many rows of `gt_boxes`, or of `rois`, each record needs."""
        if options.masks and "gt_boxes" not in inputs:
            raise ConfigError(
                "masks= needs gt_boxes, which TestLoader and TRAIN.END2END false leave out"
            )
        self.data_keys = list(self.data_tensors(1, (1, 1), 1))
        self.label_keys = list(
            self.label_tensors(1, [(1, 1)] * len(anchors.strides if anchors else ()))
        )
        self.names = _final_names(self.data_keys + self.label_keys, options.rename or {})

    def data_tensors(self, images: int, size: Size, boxes: int) -> dict[str, Tensor]:
        image = Tensor((images, len(CHANNELS[self.cfg.channel_order]), *size), self.options.dtype)
        tensors = dict.fromkeys(self.images, image)
        if self.frames == "pair":
            tensors["eq_flag"] = Tensor((images,))
        for name in self.inputs:
            tensors[name] = Tensor((images, 3) if name == "im_info" else (images, boxes, 5))
        if self.options.masks == "box":
            side = self.cfg.box_mask_size
            tensors["gt_masks"] = Tensor((images, boxes, side, side))
        elif self.options.masks:
            planes = (images * boxes,) if self.options.per_device else (images, boxes)
            tensors["gt_masks"] = Tensor((*planes, *size))
        return tensors

    def label_tensors(self, images: int, feature_sizes: Sequence[Size]) -> dict[str, Tensor]:
        shapes = self.labeller.shapes(feature_sizes) if self.labeller else {}
        return {
            name: Tensor((images, *shape), "int32" if name in INDICES else "float32")
            for name, shape in shapes.items()
        }


def _final_names(keys: list[str], rename: Mapping[str, str]) -> dict[str, str]:
    validate.known("a tensor to rename", rename, keys)
    names = {key: rename.get(key, key) for key in keys}
    if len(set(names.values())) < len(names):
        raise ConfigError(f"rename gives two tensors one name: {list(names.values())}")
    return names
