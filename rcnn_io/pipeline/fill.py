"""One record, from its file to its row of every tensor. This is what the workers run."""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rcnn_io import boxes as box_ops
from rcnn_io import files
from rcnn_io.errors import DataError
from rcnn_io.pipeline.plan import Part
from rcnn_io.pipeline.recipe import Recipe
from rcnn_io.pipeline.stats import Tally
from rcnn_io.roidb import ignore_boxes
from rcnn_io.sample import custom, frames, masks
from rcnn_io.sample.decode import decode
from rcnn_io.sample.pixels import image_job
from rcnn_io.types import Array

_NO_BOXES = np.empty((0, 4))


class Objects(NamedTuple):
    boxes: Array
    classes: Array
    codes: list[masks.Codes]
    ignored: Array


class Filler:
    """Fills row `slot` of a part's arrays. `reading` names the file that it is busy with."""

    def __init__(self, recipe: Recipe, part: Part, slot: int, arrays: Mapping[str, Array]) -> None:
        self._recipe, self._part, self._slot, self._arrays = recipe, part, slot, arrays
        self._plan = part.samples[slot]
        self._record = recipe.columns.rest[self._plan.row]
        self.reading: Any = self._record["image"]

    def __call__(self) -> Tally:
        try:
            return self._fill()
        except DataError as error:
            row, message = self._plan.row, str(error)
            named = files.name_of(self._record["image"]) in message
            subject = f"record {row}" if named else self._recipe.columns.describe(row)
            raise DataError(f"{subject}: {message}") from error

    def _fill(self) -> Tally:
        recipe, warp, tally = self._recipe, self._plan.warp, Tally()
        out = self._rows()
        neighbours = [frames.neighbour(self._record, offset) for offset in self._plan.offsets]
        images = self._decode([None, *neighbours], tally)
        start = perf_counter()
        objects = self._objects()
        tally.masks = perf_counter() - start
        if recipe.functions and self._plan.rng:
            images, objects = self._run_functions(images, objects, self._plan.rng)
        objects = self._warp(objects)
        image_jobs = [
            image_job(pixels, reduction, warp, recipe.cfg, out[name])
            for name, (pixels, reduction) in zip(recipe.images, images)
        ]
        tally.augment = perf_counter() - start - tally.masks

        gt_boxes = np.empty((len(objects.boxes), 5))
        gt_boxes[:, :4], gt_boxes[:, 4] = objects.boxes, objects.classes
        self._write_small_inputs(out, gt_boxes, neighbours)
        mask_jobs, label_jobs = [], []
        if recipe.options.masks:
            form = recipe.options.masks
            mask_jobs = masks.mask_jobs(objects.codes, gt_boxes, warp, form, out["gt_masks"])
        if recipe.labeller:
            sizes, seed = self._part.feature_sizes, self._plan.anchor_seed
            label_jobs = [
                recipe.labeller.job(sizes, warp.padded, gt_boxes, objects.ignored, seed, out)
            ]
        masks.run([*image_jobs, *mask_jobs, *label_jobs])

        tally.resize = sum(job.seconds for job in image_jobs)
        tally.masks += sum(job.seconds for job in mask_jobs)
        for job in label_jobs:
            tally.labels, tally.positives, tally.unmatched = (
                job.seconds,
                job.positives,
                job.unmatched,
            )
        tally.images, tally.boxes = 1, len(gt_boxes)
        tally.pixels = warp.padded[0] * warp.padded[1]
        tally.canvas = self._part.size[0] * self._part.size[1]
        return tally

    def _rows(self) -> dict[str, Array]:
        rows = {name: array[self._slot, ...] for name, array in self._arrays.items()}
        if "gt_masks" in rows:  # per device, full masks have no axis for the images
            planes = self._arrays["gt_masks"]
            by_image = planes.reshape(len(self._part.samples), -1, *planes.shape[-2:])
            rows["gt_masks"] = by_image[self._slot]
        return rows

    def _decode(self, sources: list[Any], tally: Tally) -> list[tuple[Array, int]]:
        """Decodes each distinct frame once. None stands for the record's own image."""
        cfg, warp = self._recipe.cfg, self._plan.warp
        scale = warp.scale if cfg.reduced_decode and not self._recipe.functions else 1
        decoded = {}
        for source in dict.fromkeys(sources):
            self.reading = self._record["image"] if source is None else source
            start = perf_counter()
            data = files.read_bytes(self.reading)
            read = perf_counter()
            decoded[source] = decode(
                data, files.name_of(self.reading), warp.source, cfg.exif, scale
            )
            tally.read += read - start
            tally.decode += perf_counter() - read
        self.reading = self._record.get("cache_seg_inst") or self._record["image"]
        return [decoded[source] for source in sources]

    def _objects(self) -> Objects:
        """On the stored image if an augmentation will move them, or else as in the record."""
        recipe, columns, row = self._recipe, self._recipe.columns, self._plan.row
        if not recipe.uses_boxes:
            return Objects(_NO_BOXES, np.empty(0), [], _NO_BOXES)
        size, flipped = self._plan.warp.source, bool(columns.flipped[row])
        span = columns.span(row)
        boxes, classes, codes = columns.boxes[span].astype(np.float64), columns.classes[span], []
        if recipe.options.masks:
            codes = masks.codes_of(self._record, classes.tolist(), size, flipped)
        if recipe.box_counts[row] < len(classes):
            wanted = (classes == 0) == ("rois" in recipe.inputs)
            boxes, classes = boxes[wanted], classes[wanted]
        ignored = ignore_boxes(self._record) if recipe.cfg.crowd_threshold else _NO_BOXES
        if flipped and recipe.options.augment:
            boxes, ignored = box_ops.mirror(boxes, size[1]), box_ops.mirror(ignored, size[1])
        return Objects(boxes, classes, codes, ignored)

    def _run_functions(
        self, images: list[tuple[Array, int]], objects: Objects, rng: np.random.Generator
    ) -> tuple[list[tuple[Array, int]], Objects]:
        size, planes = self._plan.warp.source, None
        if self._recipe.options.masks:
            drawn = [masks.to_plane(codes, size) for codes in objects.codes]
            planes = np.array(drawn, np.uint8).reshape(-1, *size)
        others = [pixels.copy() for pixels, _ in images[1:]]
        sample = custom.Sample(
            images[0][0],
            objects.boxes,
            objects.classes.copy(),
            planes,
            others,
            objects.ignored.copy(),
        )
        for function in self._recipe.functions:
            sample = custom.apply(function, sample, rng)
        codes = [] if sample.masks is None else list(map(masks.encode, sample.masks))
        return (
            [(pixels, 1) for pixels in (sample.image, *sample.frames)],
            Objects(sample.boxes, sample.classes, codes, sample.ignore_boxes),
        )

    def _warp(self, objects: Objects) -> Objects:
        boxes, classes, codes, ignored = objects
        warp, rounded = self._plan.warp, self._recipe.cfg.round_boxes
        if self._recipe.options.augment:
            (boxes, kept), (ignored, _) = warp.move(boxes), warp.move(ignored)
            classes, codes = classes[kept], codes and [codes[box] for box in kept]
        if len(ignored):
            ignored = np.ascontiguousarray(warp.resize(ignored, rounded))
        # Anchors are matched to the float32 boxes that the network is given.
        return Objects(warp.resize(boxes, rounded).astype(np.float32), classes, codes, ignored)

    def _write_small_inputs(
        self, out: Mapping[str, Array], boxes: Array, neighbours: list[Any]
    ) -> None:
        warp = self._plan.warp
        if "eq_flag" in out:
            out["eq_flag"][...] = neighbours[0] is None
        if "im_info" in out:
            out["im_info"][:] = (*warp.padded, warp.scale)
        if "gt_boxes" in out:
            out["gt_boxes"][: len(boxes)], out["gt_boxes"][len(boxes) :] = boxes, -1
        if "rois" in out:  # each device counts its own images
            first = max(part.start for part in self._recipe.slices if part.start <= self._slot)
            out["rois"][:] = -1
            out["rois"][: len(boxes), 0] = self._slot - (
                0 if self._recipe.options.per_device else first
            )
            out["rois"][: len(boxes), 1:] = boxes[:, :4]
