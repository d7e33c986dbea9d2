import os
from pathlib import Path

import pytest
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
def clip(data):
    """Thirty frames of ImageNet VID, each with the first frame's boxes."""
    import json

    first = json.loads((data / "vid/frame000000_boxes.json").read_text())
    pattern = str(data / "vid/ILSVRC2015/Data/VID" / first["image"]).replace("000000.", "%06d.")
    boxes = first["boxes_xyxy"]
    return [
        {
            "image": pattern % frame,
            "pattern": pattern,
            "frame_seg_id": frame,
            "frame_seg_len": 30,
            "height": 720.0,
            "width": 1280.0,
            "boxes": boxes,
            "gt_classes": [1] * len(boxes),
            "segmentation": [[[a, b, c + 1, b, c + 1, d + 1, a, d + 1]] for a, b, c, d in boxes],
        }
        for frame in range(30)
    ]
