"""Helpers for tests that run `geosr upscale` repeatedly over the directory `in`."""

from pathlib import Path

BATCH_ARGUMENTS = ("upscale", "in", "--recursive", "-s", 2, "-o", "done/", "-m", "bicubic", "--json", "--threads", 1)
MIN_SOURCE_AGE_SETTING = "geosr.batch.job_executor.MIN_SOURCE_AGE_SECONDS"


def make_batch_runner(run_geosr, monkeypatch):
    """Return a function that runs the batch with extra arguments, without waiting for new files to age."""
    monkeypatch.setattr(MIN_SOURCE_AGE_SETTING, 0)
    return lambda *arguments, exit_code=0: run_geosr(*BATCH_ARGUMENTS, *arguments, exit_code=exit_code)


def get_statuses(command_result):
    return {record["input"]: record["status"] for record in command_result.records}


def list_files(directory="done"):
    """Return the sorted relative paths of all files under `directory`."""
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())
