"""`ArrayLoader`: the pipeline's batches as NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rcnn_io.config import Config
from rcnn_io.pipeline.loader import Batch, Loader
from rcnn_io.pipeline.memory import Block
from rcnn_io.pipeline.options import Options, device_slices
from rcnn_io.pipeline.recipe import Recipe, training_inputs
from rcnn_io.pipeline.stream import Origin
from rcnn_io.roidb import columns_of
from rcnn_io.targets.anchors import Anchors
from rcnn_io.types import Array, Records, Size


class ArrayBatch(dict[str, Any], Batch):
    """Each tensor by name; with `per_device`, a list with one for each device."""

    def _inputs(self) -> list[dict[str, Array]]:
        lists = {key: self[name] for key, name in self._origin.names.items()}
        if not isinstance(lists["data"], list):
            return [lists]
        return [dict(zip(lists, arrays)) for arrays in zip(*lists.values())]


class ArrayLoader(Loader[ArrayBatch]):
    """The batches of `AnchorLoader` (one stride) or `PyramidAnchorIterator` (a list of them).

    `feat_sizes(height, width)` gives each level's (h, w). By default that is the size over the
    stride, rounded up. Iterating again after the end of an epoch starts the next one.
    """

    def __init__(
        self,
        roidb: Records,
        cfg: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        feat_strides: int | Sequence[int] = 16,
        feat_sizes: Callable[[int, int], Sequence[Size]] | None = None,
        anchor_scales: Sequence[Any] | None = None,
        anchor_ratios: Sequence[Any] = (0.5, 1, 2),
        allowed_border: float = 0,
        work_load_list: Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        if anchor_scales is None:
            anchor_scales = (8,) if np.ndim(feat_strides) else (8, 16, 32)
        config = Config.from_tree(cfg)
        chosen = Options.of(batch_size=batch_size, shuffle=shuffle, **options)
        recipe = Recipe(
            columns_of(roidb),
            config,
            chosen,
            device_slices(chosen.batch_size, None, work_load_list),
            training_inputs(config),
            Anchors.of(feat_strides, anchor_scales, anchor_ratios, allowed_border),
            (lambda size, _: np.reshape(feat_sizes(*size), (-1, 2)).tolist())
            if feat_sizes
            else None,
        )
        super().__init__(recipe, Block)

    def __iter__(self) -> Iterator[ArrayBatch]:
        if self._stream.place.position >= len(self):
            self.reset()
        return self

    def _deliver(self, tensors: list[dict[str, Any]], origin: Origin) -> ArrayBatch:
        batch = ArrayBatch()
        for key, name in origin.names.items():
            arrays = [part[key] for part in tensors]
            batch[name] = arrays if self._recipe.options.per_device else arrays[0]
        batch._set_origin(origin)
        return batch
