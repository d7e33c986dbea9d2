"""The `rcnn-io` command."""
