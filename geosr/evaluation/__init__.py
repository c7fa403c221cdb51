"""Scoring a model against ground truth, with bicubic interpolation as the baseline."""
