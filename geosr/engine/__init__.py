"""Execution of a plan: reading inputs, running models over tiles, and converting to the output's data type."""
