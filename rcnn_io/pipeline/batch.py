"""What a batch says about itself, and the way back from it to its samples."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rcnn_io.errors import ConfigError
from rcnn_io.fields.base import Arrays, Field
from rcnn_io.pipeline.planner import Share
from rcnn_io.pipeline.state import Resumption
from rcnn_io.sample.drawing import SamplePlan
from rcnn_io.types import Array


class Origin(NamedTuple):
    """Where a delivered batch came from."""

    at: Resumption
    shares: list[Share]
    pad: int
    fields: Sequence[Field]
    """Those that are not labels."""
    names: dict[str, str]

    @property
    def samples(self) -> list[SamplePlan]:
        return [sample for share in self.shares for sample in share.samples]


def bucket_key(shares: Sequence[Share]) -> Hashable:
    return tuple(tensor.shape for share in shares for tensor in share.tensors.values())


class Batch:
    """What every batch has beside its tensors."""

    index: Array
    """(N,): the roidb row of each image."""
    pad: int
    """How many images at the end only fill the batch."""
    im_info: Array
    """(N, 3): height, width and scale, whether or not that is an input."""
    bucket_key: Hashable
    """For `BucketingModule`. Equal keys mean equal shapes."""
    windows: Array | None
    """With `Tile` in a test, (N, 4): each window's left, top, right and bottom in its image."""
    _origin: Origin

    def _set_origin(self, origin: Origin) -> None:
        samples = origin.samples
        self._origin = origin
        self.pad = origin.pad
        self.index = np.array([sample.row for sample in samples])
        self.im_info = np.array([(*s.warp.padded, s.warp.scale) for s in samples], np.float32)
        self.bucket_key = bucket_key(origin.shares)
        self.windows = np.array([s.window for s in samples]) if samples[0].window else None

    def _arrays(self) -> list[Arrays]:
        """Each share's inputs, by key."""
        raise NotImplementedError


def unpad(batch: Batch) -> list[dict[str, Array]]:
    """Each image's inputs as NumPy copies, at its `im_info` size and with only its real objects.

    Args:
        batch: As a loader gave it. The images that only fill a last batch are left out.

    Returns:
        For each image, its tensors by name and without their first axis: such as (3, H, W) pixels,
        and (G, 5) boxes with their (G, H, W) masks.
    """
    if not isinstance(batch, Batch):
        raise ConfigError(f"unpad takes a batch as a loader gives it, not a {type(batch).__name__}")
    origin = batch._origin
    samples = []
    for share, arrays in zip(origin.shares, batch._arrays()):
        by_image = {key: array.reshape(share.tensors[key].rows) for key, array in arrays.items()}
        for slot, plan in enumerate(share.samples):
            rows = {key: array[slot] for key, array in by_image.items()}
            sample: Arrays = {}
            for field in origin.fields:
                sample.update(field.unpad(rows, plan, sample))
            samples.append({origin.names[key]: array.copy() for key, array in sample.items()})
    return samples[: len(samples) - origin.pad]
