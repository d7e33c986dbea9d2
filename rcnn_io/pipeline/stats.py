"""What a loader has delivered, and where its time went."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any, Protocol

from rcnn_io import validate

STAGES = ("plan", "read", "decode", "augment", "resize", "masks", "labels")


@dataclass
class Tally:
    """Sums over images. Stages are in seconds."""

    images: int = 0
    boxes: int = 0
    positives: int = 0
    unmatched: int = 0
    pixels: int = 0
    canvas: int = 0
    plan: float = 0
    read: float = 0
    decode: float = 0
    augment: float = 0
    resize: float = 0
    masks: float = 0
    labels: float = 0
    waited: float = 0

    def add(self, other: Tally) -> None:
        totals = vars(self)
        for name, value in vars(other).items():
            totals[name] += value

    def summary(self, seconds: float, skipped: int) -> dict[str, Any]:
        images = max(self.images, 1)
        return {
            "images": self.images,
            "images_per_second": self.images / seconds if seconds else 0.0,
            "stage_ms": {stage: 1000 * getattr(self, stage) / images for stage in STAGES},
            "wait_seconds": self.waited,
            "wait_share": self.waited / seconds if seconds else 0.0,
            "padding_share": 1 - self.pixels / self.canvas if self.canvas else 0.0,
            "positives_per_image": self.positives / images,
            "boxes": self.boxes,
            "boxes_without_positive": self.unmatched,
            "skipped_records": skipped,
        }


class HasStats(Protocol):
    def stats(self) -> dict[str, Any]: ...


class StatsLogger:
    """A `batch_end_callback` that logs a loader's `stats()` every `frequent` batches."""

    def __init__(self, loader: HasStats, frequent: int = 50) -> None:
        self._loader, self._frequent = loader, validate.whole("frequent", frequent)
        self._calls = 0

    def __call__(self, param: object = None) -> None:
        self._calls += 1
        if self._calls % self._frequent:
            return
        stats = self._loader.stats()
        stages = ", ".join(f"{stage} {ms:.1f}" for stage, ms in stats["stage_ms"].items())
        logging.getLogger("rcnn_io").info(
            f"{stats['images_per_second']:.1f} images/s, waiting {stats['wait_share']:.1%} of the "
            f"time; ms per image: {stages}; padding {stats['padding_share']:.0%}; "
            f"{stats['positives_per_image']:.1f} positives per image; "
            f"{stats['boxes_without_positive']} of {stats['boxes']} boxes without one; "
            f"{stats['skipped_records']} records skipped"
        )
