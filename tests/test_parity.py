"""Against the recorded outputs of Deformable-ConvNets."""

import json

import numpy as np

import rcnn_io


def cases(path):
    found = [json.loads(line) for line in path.read_text().splitlines()]
    assert found
    return found


def test_base_anchors(shared):
    for case in json.loads((shared / "parity/base_anchors.json").read_text()):
        anchors = rcnn_io.generate_anchors(case["base_size"], case["ratios"], case["scales"])
        np.testing.assert_array_equal(anchors, case["anchors"])


def test_labels(shared):
    arrays = np.load(shared / "parity/assign.npz")
    for case in cases(shared / "parity/assign.jsonl"):
        train = {
            "RPN_BATCH_SIZE": -1,
            "RPN_POSITIVE_OVERLAP": case["positive_overlap"],
            "RPN_NEGATIVE_OVERLAP": case["negative_overlap"],
            "RPN_CLOBBER_POSITIVES": case["clobber_positives"],
        }
        border = np.inf if case["allowed_border"] is None else case["allowed_border"]
        shapes = [[(1, 1, *size)] for size in case["feat_sizes"]]
        image = np.array(case["gt_boxes"], np.float32), [case["im_info"]], {"TRAIN": train}
        anchors = case["scales"], case["ratios"], border
        if case["pyramid"]:
            out = rcnn_io.assign_pyramid_anchor(shapes, *image, case["strides"], *anchors)
        else:
            out = rcnn_io.assign_anchor(shapes[0][0], *image, case["strides"][0], *anchors)
        name, index = case["name"], np.flatnonzero(out["bbox_weight"])
        assert list(out["bbox_target"].shape) == case["target_shape"], name
        np.testing.assert_array_equal(out["label"].ravel(), arrays[f"{name}/label"].ravel(), name)
        np.testing.assert_array_equal(index, arrays[f"{name}/weight_index"], name)
        targets = out["bbox_target"].ravel()[index]
        np.testing.assert_allclose(targets, arrays[f"{name}/target"], 0, 1e-5, err_msg=name)


def test_images(shared):
    arrays = np.load(shared / "parity/images.npz")
    for case in cases(shared / "parity/images.jsonl"):
        record = {**case, "image": shared / "data/coco/images" / case["file_name"]}
        network = {"PIXEL_MEANS": case["pixel_means"], "IMAGE_STRIDE": case["image_stride"]}
        data, label = rcnn_io.get_rpn_batch(
            [record], {"SCALES": [case["scale"]], "network": network}
        )
        assert list(data["data"].shape) == case["data_shape"]
        np.testing.assert_array_equal(data["im_info"], np.float32([case["im_info"]]))
        np.testing.assert_array_equal(label["gt_boxes"], np.reshape(case["gt_boxes"], (-1, 5)))
        np.testing.assert_allclose(data["data"][0, :, ::-29, ::-31], arrays[case["name"]], 0, 1e-4)
