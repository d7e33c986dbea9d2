"""The standard settings that the commands and the benchmarks name."""

from __future__ import annotations

import math
from typing import NamedTuple

from rcnn_io.config import Config
from rcnn_io.targets.anchors import Anchors

_MEANS = (103.06, 115.9, 123.15)


class Workload(NamedTuple):
    cfg: Config
    anchors: Anchors


WORKLOADS = {
    "fpn": Workload(
        Config(scales=[(800, 1280)], pixel_means=_MEANS, image_stride=32),
        Anchors.of((4, 8, 16, 32, 64), (8,), (0.5, 1, 2), math.inf),
    ),
    "c4": Workload(
        Config(scales=[(600, 1000)], pixel_means=_MEANS),
        Anchors.of(16, (4, 8, 16, 32), (0.5, 1, 2), 0),
    ),
}
