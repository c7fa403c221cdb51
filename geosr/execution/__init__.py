"""Execution of one job: its chunks, its workspace and lock, and the schedulers."""
