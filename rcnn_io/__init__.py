"""MXNet data iterators for object detection.

The names that can be imported from here are the public API. The modules are private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from rcnn_io.boxes import bbox_overlaps, bbox_pred, bbox_transform, tensor_vstack
from rcnn_io.config import Config
from rcnn_io.datasets.coco import load_coco
from rcnn_io.datasets.opening import load_dataset, load_roidb
from rcnn_io.datasets.packed import pack_roidb
from rcnn_io.datasets.results import to_coco_results
from rcnn_io.datasets.shapes import make_shapes
from rcnn_io.datasets.vid import load_vid
from rcnn_io.datasets.voc import load_voc
from rcnn_io.errors import ConfigError, DataError, DataWarning
from rcnn_io.pipeline.arrays import ArrayLoader
from rcnn_io.pipeline.single import (
    get_rpn_batch,
    get_rpn_pair_batch,
    get_rpn_testbatch,
    get_rpn_triple_batch,
)
from rcnn_io.pipeline.stats import StatsLogger
from rcnn_io.pipeline.unpad import unpad
from rcnn_io.roidb import Roidb, append_flipped, filter_roidb
from rcnn_io.sample.augment import Affine, ColorJitter, Crop, Flip, ScaleJitter
from rcnn_io.sample.custom import Sample
from rcnn_io.sample.masks import get_gt_masks
from rcnn_io.targets.anchors import generate_anchors
from rcnn_io.targets.assign import assign_anchor, assign_pyramid_anchor
from rcnn_io.targets.rois import RoiConfig, mask_targets, roi_levels, sample_rois

if _TYPE_CHECKING:
    from rcnn_io.mx.compact import expand_labels as expand_labels
    from rcnn_io.mx.compact import normalize_image as normalize_image
    from rcnn_io.mx.loaders import AnchorLoader as AnchorLoader
    from rcnn_io.mx.loaders import PyramidAnchorIterator as PyramidAnchorIterator
    from rcnn_io.mx.loaders import TestLoader as TestLoader
    from rcnn_io.mx.symbols import flatten_pyramid as flatten_pyramid
    from rcnn_io.mx.symbols import proposal_targets as proposal_targets
    from rcnn_io.mx.symbols import pyramid_proposals as pyramid_proposals
    from rcnn_io.mx.symbols import pyramid_roi_align as pyramid_roi_align

# These import MXNet on first use, so `from rcnn_io import *` leaves them out.
_NEED_MXNET = {
    "AnchorLoader": "loaders",
    "PyramidAnchorIterator": "loaders",
    "TestLoader": "loaders",
    "expand_labels": "compact",
    "normalize_image": "compact",
    "flatten_pyramid": "symbols",
    "proposal_targets": "symbols",
    "pyramid_proposals": "symbols",
    "pyramid_roi_align": "symbols",
}

__all__ = [
    "Affine", "ArrayLoader", "ColorJitter", "Config", "ConfigError", "Crop", "DataError",
    "DataWarning", "Flip", "RoiConfig", "Roidb", "Sample", "ScaleJitter", "StatsLogger",
    "append_flipped", "assign_anchor", "assign_pyramid_anchor", "bbox_overlaps", "bbox_pred",
    "bbox_transform", "filter_roidb", "generate_anchors", "get_gt_masks", "get_rpn_batch",
    "get_rpn_pair_batch", "get_rpn_testbatch", "get_rpn_triple_batch", "load_coco", "load_dataset",
    "load_roidb", "load_vid", "load_voc", "make_shapes", "mask_targets", "pack_roidb", "roi_levels",
    "sample_rois", "tensor_vstack", "to_coco_results", "unpad",
]  # fmt: skip


def __getattr__(name: str) -> _Any:
    if name not in _NEED_MXNET:
        raise AttributeError(f"module 'rcnn_io' has no attribute {name!r}")
    return getattr(_import_module(f"rcnn_io.mx.{_NEED_MXNET[name]}"), name)
