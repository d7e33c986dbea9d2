"""Bad records: finding them before any file is read, and counting the ones that are skipped."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from rcnn_io import boxes as box_ops
from rcnn_io import files, limits
from rcnn_io.errors import ConfigError, DataError
from rcnn_io.pipeline.recipe import Recipe
from rcnn_io.roidb import Columns, ignore_boxes
from rcnn_io.sample import frames, masks

_PATHS_CHECKED = 256


def find_faults(recipe: Recipe) -> Iterator[tuple[int, str]]:
    """Rows that cannot be loaded, each with its message."""
    columns = recipe.columns
    if "rois" in recipe.inputs and not recipe.box_counts.any():
        raise ConfigError("has_rpn=False needs proposals: rows of boxes whose gt_classes are 0")
    found = [_size_faults(columns)]
    if recipe.uses_boxes:
        found.append(_box_faults(columns, recipe.options.class_num))
    if recipe.options.masks or recipe.frames or recipe.cfg.crowd_threshold:
        found.append(_option_faults(recipe))
    for faults in found:
        for row, message in faults:
            yield int(row), f"{columns.describe(row)}: {message}"


def _size_faults(columns: Columns) -> Iterator[tuple[Any, str]]:
    for row in np.flatnonzero(
        columns.heights.astype(np.int64) * columns.widths > limits.IMAGE_PIXELS
    ):
        try:
            files.check_pixels("it", int(columns.heights[row]), int(columns.widths[row]))
        except DataError as error:
            yield row, str(error)
    for row in np.flatnonzero(np.diff(columns.starts) > limits.BOXES_PER_IMAGE):
        yield row, f"it has over {limits.BOXES_PER_IMAGE:,} boxes. Cut the image into tiles."


def _box_faults(columns: Columns, class_num: int | None) -> Iterator[tuple[Any, str]]:
    sound, classes = box_ops.is_sound(columns.boxes), columns.classes
    for index in np.flatnonzero(~sound | (classes < 0) | (classes >= (class_num or 2**24))):
        row = np.searchsorted(columns.starts, index, side="right") - 1
        cause = box_ops.describe_unsound(columns.boxes[index])
        if sound[index]:
            top = f"class_num − 1 = {class_num - 1}" if class_num else "the number of classes"
            cause = f"has class {classes[index]}. Number the classes from 1 to {top}."
        yield row, f"box {index - columns.starts[row]} {cause}"


def _option_faults(recipe: Recipe) -> Iterator[tuple[Any, str]]:
    columns = recipe.columns
    for row, record in enumerate(columns.rest):
        try:
            if recipe.options.masks:
                masks.check_present(record, columns.classes[columns.span(row)].tolist())
            if recipe.frames:
                frames.check_clip(record)
            if recipe.cfg.crowd_threshold and len(boxes := ignore_boxes(record)):
                for box in boxes[~box_ops.is_sound(boxes)]:
                    raise DataError(f"the ignore box {box_ops.describe_unsound(box)}")
        except DataError as error:
            yield row, str(error)


class PathCheck:
    """A task that finds a wrong image folder at once, without a `stat` of a million files."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.reading: Any = columns.rest[0]["image"]

    def __call__(self) -> None:
        for row in range(0, len(self._columns), math.ceil(len(self._columns) / _PATHS_CHECKED)):
            self.reading = self._columns.rest[row]["image"]
            try:
                if files.is_path(self.reading):
                    os.stat(self.reading)
            except (OSError, ValueError) as error:
                raise DataError(f"record {row}: {files.unreadable(self.reading, error)}") from error


class Skipped:
    """The distinct records that `on_error="skip"` has met."""

    def __init__(self, recipe: Recipe) -> None:
        self._columns, self._share = recipe.columns, recipe.options.max_skipped
        self._rows: set[int] = set()
        self._logged: set[object] = set()

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, row: int, message: str) -> None:
        self._rows.add(row)
        image = self._columns.rest[row]["image"]
        file = image if files.is_path(image) else id(image)  # a flipped record shares it
        if file not in self._logged:
            self._logged.add(file)
            logging.getLogger("rcnn_io").warning("Skipping %s", message)
        if len(self._logged) > math.ceil(self._share * len(self._columns)):
            raise DataError(
                f"{len(self._logged)} images of {len(self._columns)} records are bad, over "
                f"max_skipped={self._share:g}. Run `rcnn-io check`, or raise it. Last: {message}"
            )
