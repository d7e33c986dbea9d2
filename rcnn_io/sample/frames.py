"""Which other frames of a clip go with a record."""

from __future__ import annotations

from typing import Any

from numpy.random import Generator

from rcnn_io.config import Config
from rcnn_io.errors import DataError
from rcnn_io.types import Record

NAMES: dict[str | None, tuple[str, ...]] = {
    None: (),
    "pair": ("data_ref",),
    "next": ("data_ref",),
    "triple": ("data_bef", "data_aft"),
}


def mode_of(cfg: Config) -> str | None:
    if cfg.e2e_name in (None, "base"):
        return None
    return "next" if cfg.e2e_name == "off" else "triple"


def draw_offsets(mode: str | None, cfg: Config, rng: Generator) -> tuple[int, ...]:
    if mode in (None, "next"):
        return (1,) if mode else ()
    count = cfg.max_offset - cfg.min_offset + 1
    draws = rng.choice(count, len(NAMES[mode]), replace=count == 1)
    return tuple(cfg.min_offset + int(draw) for draw in draws)


def neighbour(record: Record, offset: int) -> Any:
    """The image `offset` frames away, clamped to the clip. None if that is the record's own."""
    if record.get("pattern") is None:
        return None
    own = int(record["frame_seg_id"])
    frame = min(max(own + offset, 0), int(record["frame_seg_len"]) - 1)
    return None if frame == own else record["pattern"] % frame


def check_clip(record: Record) -> None:
    try:
        if record.get("pattern") is None:
            return
        record["pattern"] % 0
        if not 0 <= record["frame_seg_id"] < record["frame_seg_len"]:
            raise ValueError("frame_seg_id is outside the clip")
    except (KeyError, TypeError, ValueError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"its clip is described wrongly ({cause}). Give a pattern such as 'clip/%06d.JPEG', "
            "and 0 ≤ frame_seg_id < frame_seg_len."
        ) from error
