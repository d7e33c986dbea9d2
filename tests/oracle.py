"""The label rules, written the slow and obvious way: with the whole anchors × boxes matrix."""

import numpy as np

from rcnn_io import generate_anchors


def all_anchors(sizes, strides, scales, ratios):
    """Each level's anchors, in the order anchor, row, column."""
    levels = []
    for (height, width), stride in zip(sizes, strides):
        base = np.round(generate_anchors(stride, ratios, scales) * 2**20) / 2**20
        y, x = np.mgrid[:height, :width].reshape(2, -1) * stride
        levels.append((base[:, None] + np.stack([x, y, x, y], 1)).reshape(-1, 4))
    return levels


def area(boxes):
    return (boxes[:, 2] - boxes[:, 0] + 1) * (boxes[:, 3] - boxes[:, 1] + 1)


def intersections(a, b):
    width = np.minimum(a[:, None, 2], b[:, 2]) - np.maximum(a[:, None, 0], b[:, 0]) + 1
    height = np.minimum(a[:, None, 3], b[:, 3]) - np.maximum(a[:, None, 1], b[:, 1]) + 1
    return width.clip(0) * height.clip(0)


def assign(anchors, gt_boxes, size, cfg, border, crowds=(), class_labels=False):
    """Labels (K,) and targets (K, 4) before sampling."""
    boxes = np.asarray(gt_boxes, np.float64).reshape(-1, 5)
    inside = (anchors[:, :2] >= -border).all(1)
    inside &= (anchors[:, 2] < size[1] + border) & (anchors[:, 3] < size[0] + border)
    shared = intersections(anchors, boxes) * inside[:, None]
    overlaps = shared / (area(anchors)[:, None] + area(boxes) - shared)
    best = overlaps.max(1, initial=0)
    negative = inside & (best < cfg.rpn_negative_overlap)
    positive = ((overlaps == overlaps.max(0)) & (overlaps > 0)).any(1)
    positive |= best >= cfg.rpn_positive_overlap
    if cfg.rpn_clobber_positives:
        positive &= ~negative
    if len(crowds):
        covered = intersections(anchors, np.asarray(crowds, np.float64)) / area(anchors)[:, None]
        negative &= covered.max(1) < cfg.crowd_threshold
    labels, targets = np.where(negative, 0.0, -1.0), np.zeros((len(anchors), 4))
    if positive.any():
        own, matched = anchors[positive], boxes[overlaps[positive].argmax(1)]
        labels[positive] = matched[:, 4] if class_labels else 1
        sides = own[:, 2:] - own[:, :2] + 1
        offsets = (matched[:, :2] + matched[:, 2:4] - own[:, :2] - own[:, 2:]) / 2
        ratios = (matched[:, 2:4] - matched[:, :2] + 1) / sides
        targets[positive] = np.hstack([offsets / sides, np.log(ratios)])
    return labels, targets


def in_label_order(tensor, sizes):
    """One image's (4A, …) targets or weights as (K, 4), in the order of `label`."""
    by_shape = tensor.reshape(len(tensor) // 4, 4, -1)
    levels = np.split(by_shape, np.cumsum([h * w for h, w in sizes])[:-1], axis=2)
    return np.vstack([level.transpose(0, 2, 1).reshape(-1, 4) for level in levels])
