"""The guide: a higher-resolution image of the same area, which is registered to the input and resampled to its grid."""
