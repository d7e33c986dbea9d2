"""Blocks of MXNet's own memory, filled through NumPy and lent out as NDArrays.

`mx.nd.array` copies, and `mx.nd.from_numpy` takes the GIL on an engine thread to release its array,
which deadlocks a fork. A loan here ends in native code (_native/lease.h).
"""

from __future__ import annotations

import ctypes

import mxnet as mx
import numpy as np
from mxnet.base import _LIB

from rcnn_io._native import core
from rcnn_io.pipeline.memory import Block
from rcnn_io.types import Array

_DLPACK_CODES = {"i": 0, "u": 1, "f": 2}
_TO_DLPACK, _FROM_DLPACK = (
    ctypes.cast(function, ctypes.c_void_p).value or 0
    for function in (_LIB.MXNDArrayToDLPack, _LIB.MXNDArrayFromDLPackEx)
)


class _Bytes:
    """Shows an NDArray to NumPy, and keeps it alive for as long as NumPy needs it."""

    def __init__(self, array: mx.nd.NDArray, address: int, nbytes: int) -> None:
        self._array = array
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, False),
        }


class NDBlock(Block):
    """Also busy while an NDArray, a slice of one or a queued operator refers to it."""

    def __init__(self, ctx: mx.Context, nbytes: int) -> None:
        self._whole = mx.nd.empty((-(-(core.BLOCK_HEADER + nbytes) // 4),), ctx, "float32")
        self._lender = core.Lender(self._whole.handle.value, _TO_DLPACK, _FROM_DLPACK)
        super().__init__(nbytes)

    def _allocate(self, nbytes: int) -> Array:
        return np.asarray(_Bytes(self._whole, self._lender.address, nbytes))

    def busy(self) -> bool:
        return self._lender.loans > 0 or super().busy()

    def export(self, view: Array) -> mx.nd.NDArray:
        handle = self._lender.lend(view.shape, _DLPACK_CODES[view.dtype.kind], 8 * view.itemsize)
        return mx.nd.NDArray(ctypes.c_void_p(handle))


def host_context(contexts: list[mx.Context]) -> mx.Context:
    """Page-locked memory if the batches go to a GPU, which can then copy them by DMA."""
    gpus = [ctx for ctx in contexts if ctx.device_type == "gpu"]
    return mx.cpu_pinned(gpus[0].device_id) if gpus and mx.context.num_gpus() else mx.cpu()
