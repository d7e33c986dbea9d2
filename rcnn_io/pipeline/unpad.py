"""From a batch back to its samples."""

from __future__ import annotations

from rcnn_io.errors import ConfigError
from rcnn_io.pipeline.loader import Batch
from rcnn_io.types import Array

_IMAGES = ("data", "data_ref", "data_bef", "data_aft")


def unpad(batch: Batch) -> list[dict[str, Array]]:
    """Each image's inputs as NumPy copies, at its `im_info` size and with only its real boxes.

    The images that only fill a last batch are left out.
    """
    if not isinstance(batch, Batch):
        raise ConfigError(f"unpad takes a batch as a loader gives it, not a {type(batch).__name__}")
    origin = batch._origin
    rows = [(part, slot) for part in batch._inputs() for slot in range(len(part["data"]))]
    samples = []
    for (part, slot), plan in zip(rows[: len(rows) - origin.pad], origin.samples):
        height, width = plan.warp.padded
        sample = {key: part[key][slot, :, :height, :width] for key in _IMAGES if key in part}
        sample.update({key: part[key][slot] for key in ("eq_flag", "im_info") if key in part})
        for key, column in (("gt_boxes", 4), ("rois", 0)):
            if key in part:
                sample[key] = part[key][slot][part[key][slot, :, column] >= 0]
        if "gt_masks" in part:
            planes = part["gt_masks"]
            planes = planes.reshape(len(part["data"]), -1, *planes.shape[-2:])[slot]
            planes = planes[: len(sample["gt_boxes"])]
            sample["gt_masks"] = planes[:, :height, :width] if origin.masks == "full" else planes
        samples.append({origin.names[key]: array.copy() for key, array in sample.items()})
    return samples
