"""`geosr train`: patch samplers, losses, the optimization loop and calibration."""
