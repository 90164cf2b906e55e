"""Lists of boxes, scores and labels."""
