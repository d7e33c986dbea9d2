"""The training example, a few steps at a time."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, python

mx = pytest.importorskip("mxnet")
SMALL = ["--scale", 64, 96, "--rois", 8, "--width", 8, "--ctx", "cpu0", "cpu1"]


def tool(name, *arguments):
    result = python(ROOT / "tools" / name, *arguments, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stderr


def weights(run, step):
    return {
        name: x.asnumpy() for name, x in mx.model.load_params(str(run / "model"), step)[0].items()
    }


@pytest.mark.parametrize("model", ["faster", "fpn", "mask --masks box", "mask --masks full"])
def test_each_model_trains_and_is_evaluated(shapes_file, tmp_path, model):
    common = ["--data", shapes_file, "--run", tmp_path]
    log = tool(
        "train.py",
        "--model",
        *model.split(),
        *common,
        *SMALL,
        "--max-steps",
        5,
        "--batch-size",
        3,
        "--work-load",
        1,
        2,
    )
    assert "step 5/5" in log and "waiting for data" in log and "nan" not in log
    tool("evaluate.py", *common, "--pictures", 1)
    assert (
        list(json.loads((tmp_path / "scores.json").read_text()))
        == ["bbox", "segm"][: 1 + ("mask" in model)]
    )
    assert (tmp_path / "detections-0.png").exists()


def test_a_resumed_run_ends_where_an_unbroken_one_does(shapes_file, tmp_path):
    flags = [
        "--model",
        "faster",
        "--data",
        shapes_file,
        *SMALL,
        "--max-steps",
        8,
        "--save-every",
        4,
    ]
    tool("train.py", *flags, "--run", tmp_path / "whole")
    killed = (
        "import os, runs, train; save = runs.save_checkpoint;"
        "runs.save_checkpoint = lambda *args: (save(*args), train.mx.nd.waitall(), os._exit(0));"
        "train.main()"
    )
    python("-c", killed, *flags, "--run", tmp_path / "broken", cwd=ROOT / "tools")
    assert json.loads((tmp_path / "broken/checkpoint.json").read_text())["step"] == 4
    tool("train.py", *flags, "--run", tmp_path / "broken", "--resume")
    whole, resumed = weights(tmp_path / "whole", 8), weights(tmp_path / "broken", 8)
    for name in whole:
        np.testing.assert_allclose(resumed[name], whole[name], atol=1e-6, err_msg=name)


def test_two_workers_end_with_equal_weights(shapes, tmp_path):
    import rcnn_io

    rcnn_io.pack_roidb(shapes[:23], tmp_path / "a.rec")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    cluster = {
        "PS_ROOT_URI": "127.0.0.1",
        "NODE_HOST": "127.0.0.1",
        "PS_ROOT_PORT": port,
        "NUM_SERVER": 1,
        "NUM_WORKER": 2,
    }
    train = [ROOT / "tools/train.py", "--model", "faster", "--data", tmp_path / "a.rec", *SMALL]
    train += ["--batch-size", 4, "--epochs", 3, "--kv-store", "dist_sync", "--run", tmp_path]
    processes = []
    try:
        for role in ("worker", "worker", "server", "scheduler"):
            env = {
                **os.environ,
                **{f"DMLC_{k}": str(v) for k, v in {**cluster, "ROLE": role}.items()},
            }
            arguments = train if role == "worker" else ["-c", "import mxnet"]
            processes.append(subprocess.Popen([sys.executable, *map(str, arguments)], env=env))
        assert [process.wait(180) for process in processes] == [0] * 4
    finally:
        for process in processes:
            process.kill()
    first, second = weights(tmp_path, 6), weights(tmp_path / "rank1", 6)
    np.testing.assert_equal(first, second)
    assert first["fc6_bias"].any()
