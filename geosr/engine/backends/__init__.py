"""Array storage and model inference on NumPy, OpenVINO and torch."""
