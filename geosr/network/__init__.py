"""Swin2-MoSE and its normalization as torch modules. This package imports nothing else from geosr."""
