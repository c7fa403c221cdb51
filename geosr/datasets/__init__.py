"""Sources of ground truth for training, evaluation and pairing: a simulated sensor, and directories of image pairs."""
