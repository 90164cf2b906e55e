"""Data sets, calibration data and generation: the inputs beyond a model's few checked samples."""
