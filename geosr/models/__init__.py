"""Model cards, weights, the paper's checkpoints, and the assignment of bands to input slots."""
