"""Looking at data and detections: checks, scores, anchor coverage and pictures."""
