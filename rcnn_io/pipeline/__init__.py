"""From a roidb to batches: schedule, plan, fill, deliver."""
