"""The lineage's functions for loading one record, without a loader."""

from __future__ import annotations

from typing import Any

import numpy as np

from rcnn_io import validate
from rcnn_io.config import Config
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.pipeline.faults import find_faults
from rcnn_io.pipeline.fill import Filler
from rcnn_io.pipeline.options import Options
from rcnn_io.pipeline.plan import Planner, plan_sample
from rcnn_io.pipeline.recipe import Recipe
from rcnn_io.roidb import columns_of
from rcnn_io.types import Array, Records, Seed

Arrays = dict[str, Array]


def get_rpn_batch(roidb: Records, cfg: Any, *, rng: Seed = None) -> tuple[Arrays, Arrays]:
    """For a roidb of one record: {`data` (1, 3, H, W), `im_info` (1, 3)}, {`gt_boxes` (G, 5)}."""
    return _load_with_boxes(roidb, cfg, None, rng)


def get_rpn_pair_batch(roidb: Records, cfg: Any, *, rng: Seed = None) -> tuple[Arrays, Arrays]:
    """`get_rpn_batch` with `data_ref` and `eq_flag`."""
    return _load_with_boxes(roidb, cfg, "pair", rng)


def get_rpn_triple_batch(roidb: Records, cfg: Any, *, rng: Seed = None) -> tuple[Arrays, Arrays]:
    """`get_rpn_batch` with `data_bef` and `data_aft`."""
    return _load_with_boxes(roidb, cfg, "triple", rng)


def get_rpn_testbatch(
    roidb: Records, cfg: Any, *, rng: Seed = None
) -> tuple[list[Arrays], Arrays, list[Array]]:
    """Each record's {`data`, `im_info`}, no labels, and each record's `im_info`."""
    data = _load(roidb, cfg, None, rng, ("im_info",))
    return data, {}, [each["im_info"] for each in data]


def _load_with_boxes(
    roidb: Records, cfg: Any, frames: str | None, rng: Seed
) -> tuple[Arrays, Arrays]:
    if len(roidb) != 1:
        raise ConfigError(
            f"This function loads a list of one record, not {len(roidb)}. "
            "Pass roidb[i:i + 1], or use ArrayLoader for batches."
        )
    (data,) = _load(roidb, cfg, frames, rng, ("im_info", "gt_boxes"))
    boxes = data.pop("gt_boxes")[0]
    return data, {"gt_boxes": boxes[boxes[:, 4] > 0]}


def _load(
    roidb: Records, cfg: Any, frames: str | None, rng: Seed, inputs: tuple[str, ...]
) -> list[Arrays]:
    options = Options(frames=frames, seed=0)
    recipe = Recipe(columns_of(roidb), Config.from_tree(cfg), options, [slice(0, 1)], inputs)
    for _, message in find_faults(recipe):
        raise DataError(message)
    planner, generator, loaded = Planner(recipe), validate.generator(rng), []
    for row in range(len(roidb)):
        part = planner.part(
            [plan_sample(recipe, row, int.from_bytes(generator.bytes(16), "little"))]
        )
        loaded.append({key: np.empty(*tensor) for key, tensor in part.tensors.items()})
        Filler(recipe, part, 0, loaded[-1])()
    return loaded
