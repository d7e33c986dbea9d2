"""Runs the manual's Python blocks, and keeps the public names documented."""

import re

import pytest
from easydict import EasyDict
from helpers import ROOT

import rcnn_io

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
OPTIONAL = ("horovod", "albumentations", "torch")


def mxnet_names():
    mx = pytest.importorskip("mxnet")
    from rcnn_io.mx.demo import pooled_features

    levels = pooled_features((4, 8, 16, 32, 64))
    return {"feat_sym": levels[2], "pyramid_syms": levels, "ctx": [mx.cpu(0), mx.cpu(1)]}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs(name, request, shapes, tmp_path, monkeypatch):
    code = BLOCKS[name]
    for library in OPTIONAL:
        if f"import {library}" in code:
            pytest.importorskip(library)
    config = EasyDict(
        SCALES=[(128, 192)],
        network={"RPN_FEAT_STRIDE": 16, "ANCHOR_SCALES": (4, 8), "ANCHOR_RATIOS": (0.5, 1, 2)},
        TRAIN={"SHUFFLE": True, "ASPECT_GROUPING": True},
    )
    names = {"roidb": shapes, "config": config, "input_batch_size": 2, "kv_store": "local"}
    if "ArrayLoader" not in code:
        names.update(mxnet_names())
    if "video_roidb" in code:
        names["video_roidb"] = request.getfixturevalue("clip")
    monkeypatch.chdir(tmp_path)
    exec(code, names)
    if "train_data" in names:
        with names["train_data"] as loader:
            batch = next(loader)
        first = batch.data[0] if "per_device" in code else batch.data
        assert len(first) == len(loader.data_name) >= 3


def test_every_public_name_is_in_the_api_page():
    page = (ROOT / "docs/api.md").read_text()
    missing = [name for name in [*rcnn_io.__all__, *rcnn_io._NEED_MXNET] if name not in page]
    assert not missing


def test_links_lead_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if heading:
                titles = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert heading in [title.lower().replace(" ", "-") for title in titles], (
                    page,
                    heading,
                )
