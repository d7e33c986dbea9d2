"""Blocks of MXNet's own memory, filled through NumPy and lent out as NDArrays.

`mx.nd.array` copies, and `mx.nd.from_numpy` takes the GIL on an engine thread to release its array,
which deadlocks a fork. A loan here ends in native code (_native/lease.h).
"""

from __future__ import annotations

import ctypes
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, check_call

from rcnn_io._native import core
from rcnn_io.pipeline.memory import Block
from rcnn_io.types import Array

_DLPACK_CODES = {"i": 0, "u": 1, "f": 2}


def _function(name: str, *arguments: Any) -> Any:
    """A C function that gives one pointer. It never blocks, so it keeps the GIL."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, *arguments, ctypes.POINTER(ctypes.c_void_p))
    function = prototype((name, _LIB))

    def call(*values: Any) -> ctypes.c_void_p:
        result = ctypes.c_void_p()
        check_call(function(*values, result))
        return result

    return call


_get_data = _function("MXNDArrayGetData", ctypes.c_void_p)
_to_dlpack = _function("MXNDArrayToDLPack", ctypes.c_void_p)
_from_dlpack = _function("MXNDArrayFromDLPackEx", ctypes.c_void_p, ctypes.c_bool)


class _Bytes:
    """Shows an NDArray to NumPy, and keeps it alive for as long as NumPy needs it."""

    def __init__(self, array: mx.nd.NDArray) -> None:
        self._array = array
        self.__array_interface__ = {
            "version": 3,
            "shape": (4 * array.shape[0],),
            "typestr": "|u1",
            "data": (_get_data(array.handle).value, False),
        }


class NDBlock(Block):
    """Also busy while an NDArray, a slice of one or a queued operator refers to it."""

    def __init__(self, ctx: mx.Context, nbytes: int) -> None:
        self._whole = mx.nd.empty((-(-(core.BLOCK_HEADER + nbytes) // 4),), ctx, "float32")
        self._with_header = np.asarray(_Bytes(self._whole))
        core.prepare_block(self._with_header)
        super().__init__(nbytes)

    def _allocate(self, nbytes: int) -> Array:
        return self._with_header[core.BLOCK_HEADER :][:nbytes]

    def busy(self) -> bool:
        return super().busy() or core.loans(self._with_header) > 0

    def export(self, view: Array) -> mx.nd.NDArray:
        whole = _to_dlpack(self._whole.handle).value
        tensor = core.lease(whole, view.shape, _DLPACK_CODES[view.dtype.kind], 8 * view.itemsize)
        return mx.nd.NDArray(_from_dlpack(tensor, False))


def host_context(contexts: list[mx.Context]) -> mx.Context:
    """Page-locked memory if the batches go to a GPU, which can then copy them by DMA."""
    gpus = [ctx for ctx in contexts if ctx.device_type == "gpu"]
    return mx.cpu_pinned(gpus[0].device_id) if gpus and mx.context.num_gpus() else mx.cpu()
