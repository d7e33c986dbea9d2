"""Feature sizes from symbols."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import mxnet as mx

from rcnn_io.errors import ConfigError
from rcnn_io.types import Shape, Size


class SymbolSizes:
    def __init__(self, feat_sym: Any) -> None:
        symbols = list(feat_sym) if isinstance(feat_sym, (list, tuple)) else [feat_sym]
        if not symbols or not all(isinstance(symbol, mx.sym.Symbol) for symbol in symbols):
            raise ConfigError(
                f"feat_sym must be a symbol or a list of them, not {feat_sym!r}. "
                "Try sym.get_internals()['rpn_cls_score_output']."
            )
        self._symbol = mx.sym.Group(symbols)  # one pass over the shared backbone
        self._arguments = set(self._symbol.list_arguments())

    def __call__(self, size: Size, inputs: Mapping[str, Shape]) -> list[Size]:
        known = {name: shape for name, shape in inputs.items() if name in self._arguments}
        try:
            _, shapes, _ = self._symbol.infer_shape_partial(**known)
        except mx.MXNetError as error:
            raise ConfigError(
                f"feat_sym cannot take an input of {size}. If it adds maps of two levels, set "
                f"IMAGE_STRIDE or pad_to to its largest stride. MXNet says: {error}"
            ) from error
        if not all(shape and len(shape) == 4 and min(shape[2:]) > 0 for shape in shapes):
            raise ConfigError(
                f"feat_sym gives the shapes {shapes} for the inputs {dict(inputs)}. It must give "
                "(N, C, h, w) maps. If its input has another name, use rename={'data': ...}."
            )
        return [shape[2:] for shape in shapes]
