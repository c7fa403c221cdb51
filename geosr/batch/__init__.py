"""Batches: expanding inputs to job requests, naming their outputs, and running the jobs."""
