"""Which images of a batch go to which device."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from rcnn_io import validate
from rcnn_io.errors import ConfigError


def device_slices(batch_size: int, devices: int | None, work_load_list: Any) -> list[slice]:
    """The rows of each device, exactly as `mx.mod.Module` splits them."""
    if work_load_list is None:
        work_load_list = [1] * (devices or 1)
    loads = validate.numbers("work_load_list", work_load_list, devices, positive=True)
    slices = split(batch_size, loads)
    if any(rows.start == rows.stop for rows in slices):
        raise ConfigError(
            f"batch_size={batch_size} leaves a device with no image: work_load_list "
            f"{work_load_list} splits it into {counts_of(slices)}. "
            "batch_size counts the images of all devices; make it a multiple of the summed loads."
        )
    return slices


def split(images: int, loads: Sequence[float]) -> list[slice]:
    """Each load's share is rounded, and the last device takes the difference."""
    total = sum(loads)
    shares = [round(load * images / total) for load in loads[:-1]]
    ends = [min(end, images) for end in accumulate(shares)] + [images]
    return list(map(slice, [0, *ends], ends))


def counts_of(slices: Sequence[slice]) -> list[int]:
    return [rows.stop - rows.start for rows in slices]
