"""From annotation files to a roidb, and from detections back to one."""
