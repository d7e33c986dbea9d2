"""`rcnn-io check`: reads every image and mask as a loader would, and looks at every box."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rcnn_io import boxes as box_ops
from rcnn_io import files, limits
from rcnn_io.cli import terminal
from rcnn_io.datasets.findings import Findings, Kind
from rcnn_io.errors import DataError
from rcnn_io.roidb import Columns, Roidb, columns_of, parsed
from rcnn_io.sample import masks
from rcnn_io.sample.decode import decode, orientation_for
from rcnn_io.types import Array

Found = Iterator[tuple[Kind, str]]
_TINY = 3
_AT_ONCE = 256
_SHOWN = 5


def check(roidb: Roidb, findings: Findings, exif: str) -> dict[str, Any]:
    """Adds to what the reader found, and gives the whole report as plain data."""
    columns = columns_of(roidb)
    for kind, index, detail in _box_findings(columns):
        row = int(np.searchsorted(columns.starts, index, side="right")) - 1
        findings.add(kind, columns.describe(row), f"box {index - columns.starts[row]} {detail}")
    findings.by_kind.pop(Kind.NO_MASK, None)  # found again below, for every kind of data set
    with_masks = any(
        _mask_entries(record) or record.get("cache_seg_inst") for record in columns.rest
    )

    def inspect(row: int) -> list[tuple[Kind, str]]:
        found = list(_image_findings(columns, row, exif))
        fits = int(columns.heights[row]) * int(columns.widths[row]) <= limits.IMAGE_PIXELS
        return [*found, *_mask_findings(columns, row)] if with_masks and fits else found

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        rows = range(len(columns))
        results = (
            r for at in rows[::_AT_ONCE] for r in pool.map(inspect, rows[at : at + _AT_ONCE])
        )
        for row, found in enumerate(terminal.progress(results, "Checking", len(rows))):
            for kind, detail in found:
                findings.add(kind, columns.describe(row), detail)
    classes = _class_table(roidb)
    for entry in classes:
        if not entry["boxes"]:
            findings.add(Kind.UNUSED_CLASS, f"class {entry['class']} ({entry['name']})")
    groups = [
        {
            "kind": kind.name.lower(),
            "severity": "error" if kind.is_error else "warning",
            "title": kind.title,
            "fix": kind.fix,
            "items": [finding._asdict() for finding in findings.by_kind[kind]],
        }
        for kind in Kind
        if kind in findings.by_kind
    ]
    errors = sum(len(found) for kind, found in findings.by_kind.items() if kind.is_error)
    return {
        "records": len(columns),
        "boxes": int(np.sum(columns.classes > 0)),
        "masks": with_masks,
        "errors": errors,
        "warnings": sum(map(len, findings.by_kind.values())) - errors,
        "classes": classes,
        "findings": groups,
    }


def print_report(report: dict[str, Any]) -> None:
    terminal.table(
        ["class", "number", "images", "boxes"],
        ([row["name"], row["class"], row["images"], row["boxes"]] for row in report["classes"]),
    )
    for group in report["findings"]:
        items, style = group["items"], "bold red" if group["severity"] == "error" else "yellow"
        terminal.say(f"{group['severity']}: {len(items)} × {group['title']}", style)
        for item in items[:_SHOWN]:
            terminal.say(f"  {': '.join(filter(None, item.values()))}")
        if len(items) > _SHOWN:
            terminal.say(f"  and {len(items) - _SHOWN} more; --json lists all")
        terminal.say(f"  Fix: {group['fix']}")
    terminal.say(
        f"{report['records']} records, {report['boxes']} boxes, "
        f"{'with' if report['masks'] else 'no'} "
        f"masks: {report['errors']} errors, {report['warnings']} warnings",
        "bold",
    )


def _box_findings(columns: Columns) -> Iterator[tuple[Kind, int, str]]:
    boxes, owners, real = columns.boxes, columns.owners(), columns.classes > 0
    sound = box_ops.is_sound(boxes)
    for index in np.flatnonzero(~sound):
        yield Kind.BAD_BOX, index, box_ops.describe_unsound(boxes[index])
    ends = np.stack([columns.widths, columns.heights], 1)[owners]
    _, firsts = np.unique(
        np.column_stack([owners, columns.classes, boxes]), return_index=True, axis=0
    )
    for kind, which in (
        (Kind.UNKNOWN_CLASS, columns.classes < 0),
        (Kind.UNCLIPPED, real & ((boxes[:, :2] < 0) | (boxes[:, 2:] >= ends)).any(1)),
        (Kind.TINY, real & (boxes[:, 2:] < boxes[:, :2] + (_TINY - 1)).any(1)),
        (Kind.DUPLICATE, real & ~np.isin(np.arange(len(boxes)), firsts)),
    ):
        for index in np.flatnonzero(which & sound):
            corners = ", ".join(f"{value:g}" for value in boxes[index])
            yield kind, index, f"[{corners}] of class {columns.classes[index]}"


def _image_findings(columns: Columns, row: int, exif: str) -> Found:
    source, size = columns.rest[row]["image"], (int(columns.heights[row]), int(columns.widths[row]))
    if files.is_path(source) and not os.path.exists(source):
        yield Kind.MISSING_IMAGE, ""
        return
    stage = Kind.CORRUPT_IMAGE
    try:
        data = files.read_bytes(source)
        stored, turn = files.size_and_orientation(data, "it")
        decode(data, "it", stored, "stored")
        stage = Kind.WRONG_SIZE
        orientation_for("it", stored, turn, size, exif)
    except DataError as error:
        yield stage, str(error)
        return
    if exif == "auto" and turn != 1 and (turn < 5 or size[0] == size[1]):
        yield Kind.EXIF_UNSETTLED, f"orientation {turn} keeps its size, so it is taken as stored"


def _mask_entries(record: Any) -> list[Any]:
    entries = record.get("segmentation")
    return (
        [] if entries is None else [entry for entry in entries if entry is not None and len(entry)]
    )


def _mask_findings(columns: Columns, row: int) -> Found:
    record, span, flipped = columns.rest[row], columns.span(row), bool(columns.flipped[row])
    size, classes = (
        (int(columns.heights[row]), int(columns.widths[row])),
        columns.classes[span].tolist(),
    )
    boxes = box_ops.mirror(columns.boxes[span], size[1]) if flipped else columns.boxes[span]
    try:
        sources = masks.sources_of(record, classes, size, flipped)
    except DataError as error:
        yield Kind.BAD_MASK, str(error)
        return
    pngs: dict[Any, Array] = {}
    for box, source in sources:
        try:
            if not (entry := parsed(source)):
                yield Kind.NO_MASK, f"box {box}"
                continue
            if isinstance(entry, list) and any(isinstance(p, list) and len(p) <= 4 for p in entry):
                yield Kind.THIN_POLYGON, f"box {box}"
            plane = masks.to_plane(masks.codes_for(box, entry, size, pngs), size)
        except (DataError, ValueError) as error:
            yield Kind.BAD_MASK, str(error)
            continue
        if box_ops.is_sound(boxes[box]):
            x1, y1, x2, y2 = np.maximum(boxes[box] + (-1, -1, 3, 3), 0).astype(int)
            inside, area = np.count_nonzero(plane[y1:y2, x1:x2]), np.count_nonzero(plane)
            if inside < area / 2:
                yield Kind.STRAY_MASK, f"box {box} holds {inside / area:.0%} of its mask"
            elif not area:
                yield Kind.NO_MASK, f"the mask of box {box} covers no pixel"


def _class_table(roidb: Roidb) -> list[dict[str, Any]]:
    columns = columns_of(roidb)
    real = columns.classes > 0
    labels = columns.classes[real]
    boxes = dict(zip(*np.unique(labels, return_counts=True)))
    images = dict(
        zip(*np.unique(np.unique([labels, columns.owners()[real]], axis=1)[0], return_counts=True))
    )
    return [
        {
            "class": int(label),
            "name": roidb.classes[label] if label < len(roidb.classes) else str(label),
            "images": int(images.get(label, 0)),
            "boxes": int(boxes.get(label, 0)),
        }
        for label in sorted({*range(1, len(roidb.classes)), *boxes})
    ]
