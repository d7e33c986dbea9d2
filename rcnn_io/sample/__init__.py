"""From a record to its image, boxes, masks and frames."""
