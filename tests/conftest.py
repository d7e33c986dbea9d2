import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import outline, record_of
from hypothesis import HealthCheck, settings

import rcnn_io

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    if "RCNN_IO_TEST_DATA" not in os.environ:
        pytest.skip("set RCNN_IO_TEST_DATA to the folder that holds data/ and parity/")
    return Path(os.environ["RCNN_IO_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def data(shared):
    return shared / "data"


@pytest.fixture(scope="session")
def coco(data):
    return rcnn_io.load_coco(data / "coco/instances.json")


@pytest.fixture(scope="session")
def shapes_file(tmp_path_factory):
    return rcnn_io.make_shapes(tmp_path_factory.mktemp("shapes"), 24)


@pytest.fixture(scope="session")
def shapes(shapes_file):
    return rcnn_io.load_coco(shapes_file)


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """78 drawn images of COCO's sizes, with polygons, portraits, crowds and two empty ones."""
    folder, rng = tmp_path_factory.mktemp("varied"), np.random.default_rng(0)
    sizes = [(480, 640), (427, 640), (640, 480), (375, 500), (426, 640), (612, 612), (360, 640)]
    records = []
    for row in range(78):
        height, width = sizes[row % 7]
        pixels = cv2.resize(rng.integers(0, 256, (6, 8, 3), np.uint8), (width, height))
        count = 0 if row in (20, 50) else rng.integers(1, 12)
        sides = rng.integers(24, 300, (count, 2))
        low = rng.integers(0, (width, height) - sides)
        boxes = np.hstack([low, low + sides - 1])
        keys = {"gt_classes": rng.integers(1, 81, count), "segmentation": list(map(outline, boxes))}
        if row % 9 == 4:
            keys["ignore_boxes"] = np.array([[20, 30, 300, 330]])
        records.append(record_of(folder, pixels, boxes, f"{row}.jpg", **keys))
    return rcnn_io.Roidb(records, ["__background__", *map(str, range(80))])


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Thirty drawn frames, each with the same boxes."""
    folder, rng = tmp_path_factory.mktemp("clip"), np.random.default_rng(0)
    boxes = [[100, 200, 699, 599], [800, 50, 1099, 349]]
    keys = {"pattern": str(folder / "%06d.JPEG"), "frame_seg_len": 30, "height": 720.0}
    keys["segmentation"] = list(map(outline, boxes))
    frames = [cv2.resize(rng.integers(0, 256, (6, 8, 3), np.uint8), (1280, 720)) for _ in range(30)]
    return [
        record_of(folder, pixels, boxes, f"{n:06d}.JPEG", frame_seg_id=n, **keys)
        for n, pixels in enumerate(frames)
    ]
