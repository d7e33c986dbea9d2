"""The `mx.io.DataIter`s."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from functools import lru_cache, partial
from typing import Any

import mxnet as mx
import numpy as np

from rcnn_io import validate
from rcnn_io.config import Config
from rcnn_io.errors import ConfigError
from rcnn_io.mx.memory import NDBlock, host_context
from rcnn_io.mx.shapes import SymbolSizes
from rcnn_io.pipeline.loader import Batch, Loader
from rcnn_io.pipeline.options import Options, device_slices
from rcnn_io.pipeline.recipe import Recipe, training_inputs
from rcnn_io.pipeline.stream import Origin
from rcnn_io.roidb import columns_of
from rcnn_io.targets.anchors import Anchors
from rcnn_io.targets.labels import LabelOptions
from rcnn_io.types import Array, Records, Shape

_TRAINING_ONLY = ("masks", "augment", "repeat_threshold", "on_error")


class DataBatch(Batch, mx.io.DataBatch):  # type: ignore[misc]
    def _inputs(self) -> list[dict[str, Array]]:
        parts = self.data if isinstance(self.data[0], list) else [self.data]
        return [{key: x.asnumpy() for key, x in zip(self._origin.names, part)} for part in parts]


class _Iterator(Loader[Any], mx.io.DataIter):  # type: ignore[misc]
    def __init__(self, recipe: Recipe, contexts: list[mx.Context]) -> None:
        super().__init__(recipe, partial(NDBlock, host_context(contexts)))
        self.ctx = contexts
        self._current: Any = None

    def _describe(self, name: str, shape: Shape, dtype: str) -> mx.io.DataDesc:
        return _description(name, shape, dtype)

    def _deliver(self, tensors: list[dict[str, Any]], origin: Origin) -> Any:
        def pick(keys: list[str]) -> list[Any]:
            parts = [[part[key] for key in keys] for part in tensors]
            return parts if self._recipe.options.per_device else parts[0]

        labels = self._recipe.label_keys
        batch = DataBatch(
            pick(self._recipe.data_keys),
            pick(labels) if labels else [],
            provide_data=self.provide_data,
            provide_label=self.provide_label,
        )
        batch._set_origin(origin)
        return batch

    def iter_next(self) -> bool:
        """Moves to the next batch, for `getdata` and its relatives."""
        self._current = next(self, None)
        if isinstance(self._current, tuple):
            _, self._current = self._current
        return self._current is not None

    def getdata(self) -> Any:
        return self._current.data

    def getlabel(self) -> Any:
        return self._current.label

    def getindex(self) -> Any:
        return self._current.index

    def getpad(self) -> Any:
        return self._current.pad


class _TrainingIterator(_Iterator):
    def __init__(
        self,
        feat_sym: Any,
        roidb: Records,
        cfg: Any,
        ctx: Any,
        work_load_list: Sequence[float] | None,
        anchors: Anchors,
        options: Options,
    ) -> None:
        contexts, config = _contexts(ctx), Config.from_tree(cfg)
        slices = device_slices(options.batch_size, len(contexts), work_load_list)
        inputs, sizes = training_inputs(config), SymbolSizes(feat_sym)
        recipe = Recipe(columns_of(roidb), config, options, slices, inputs, anchors, sizes)
        super().__init__(recipe, contexts)


class AnchorLoader(_TrainingIterator):
    """Images, boxes and the anchor labels of one feature map. docs/api.md lists the `options`."""

    def __init__(
        self,
        feat_sym: Any,
        roidb: Records,
        cfg: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        ctx: Any = None,
        work_load_list: Sequence[float] | None = None,
        feat_stride: int = 16,
        anchor_scales: Sequence[float] = (8, 16, 32),
        anchor_ratios: Sequence[float] = (0.5, 1, 2),
        allowed_border: float = 0,
        aspect_grouping: bool | int = False,
        normalize_target: bool = False,
        bbox_mean: Sequence[float] = LabelOptions.bbox_mean,
        bbox_std: Sequence[float] = LabelOptions.bbox_std,
        **options: Any,
    ) -> None:
        stride = validate.whole("feat_stride", feat_stride)
        anchors = Anchors.of(stride, anchor_scales, anchor_ratios, allowed_border)
        chosen = Options.of(
            batch_size=batch_size,
            shuffle=shuffle,
            aspect_grouping=aspect_grouping,
            normalize_target=normalize_target,
            bbox_mean=bbox_mean,
            bbox_std=bbox_std,
            **options,
        )
        super().__init__(feat_sym, roidb, cfg, ctx, work_load_list, anchors, chosen)


class PyramidAnchorIterator(_TrainingIterator):
    """`AnchorLoader` for an FPN. `feat_sym` is a list or a group, in the strides' order."""

    def __init__(
        self,
        feat_sym: Any,
        roidb: Records,
        cfg: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        ctx: Any = None,
        work_load_list: Sequence[float] | None = None,
        feat_strides: Sequence[int] = (4, 8, 16, 32, 64),
        anchor_scales: Sequence[Any] = (8,),
        anchor_ratios: Sequence[Any] = (0.5, 1, 2),
        allowed_border: float = 0,
        aspect_grouping: bool | int = False,
        **options: Any,
    ) -> None:
        strides = np.atleast_1d(feat_strides)
        anchors = Anchors.of(strides, anchor_scales, anchor_ratios, allowed_border)
        chosen = Options.of(
            batch_size=batch_size, shuffle=shuffle, aspect_grouping=aspect_grouping, **options
        )
        super().__init__(feat_sym, roidb, cfg, ctx, work_load_list, anchors, chosen)


class TestLoader(_Iterator):
    """`data` and `im_info` of every image, once. With `has_rpn=False`, `rois` replaces `im_info`.

    With `per_device=True` it yields `(im_info, batch)`, and without `ctx` each image is a device's.
    """

    __test__ = False  # for pytest

    def __init__(
        self,
        roidb: Records,
        cfg: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        has_rpn: bool = True,
        *,
        ctx: Any = None,
        work_load_list: Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        chosen = Options.of(
            batch_size=batch_size, shuffle=shuffle, **{"last_batch": "pad", **options}
        )
        for name in (*_TRAINING_ONLY, *(field.name for field in fields(LabelOptions))):
            if getattr(chosen, name) != getattr(Options, name):
                raise ConfigError(f"{name} is for training. Leave it out of TestLoader.")
        if ctx is None and chosen.per_device:
            ctx = [mx.cpu()] * (len(work_load_list or ()) or chosen.batch_size)
        contexts = _contexts(ctx)
        slices = device_slices(chosen.batch_size, len(contexts), work_load_list)
        inputs = ("im_info",) if validate.flag("has_rpn", has_rpn) else ("rois",)
        recipe = Recipe(columns_of(roidb), Config.from_tree(cfg), chosen, slices, inputs)
        super().__init__(recipe, contexts)

    @property
    def provide_label(self) -> Any:
        return [None] * len(self.slices) if self._recipe.options.per_device else None

    @property
    def provide_label_single(self) -> Any:
        return None

    def _deliver(self, tensors: list[dict[str, Any]], origin: Origin) -> Any:
        batch = super()._deliver(tensors, origin)
        if self._recipe.options.per_device:
            return [batch.im_info[rows] for rows in self.slices], batch
        return batch


@lru_cache(maxsize=1024)
def _description(name: str, shape: Shape, dtype: str) -> mx.io.DataDesc:
    return mx.io.DataDesc(name, shape, np.dtype(dtype).type)


def _contexts(ctx: Any) -> list[mx.Context]:
    contexts = list(ctx) if isinstance(ctx, (list, tuple)) else [mx.cpu() if ctx is None else ctx]
    if not contexts or not all(isinstance(each, mx.Context) for each in contexts):
        raise ConfigError(
            f"ctx must be a context such as mx.gpu(0), or a list of them, not {ctx!r}"
        )
    return contexts
