"""Kill runs at random times, and check that they resume to the output of an uninterrupted run.

python benchmarks/kills.py [KILL_COUNT]
"""

import argparse
import os
import random
import signal
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from common import GEOSR_COMMAND, load_pixels, time_upscale, write_raster

UPSCALE_ARGUMENTS = ["in.tif", "--scale", "2", "--chunk", "256", "--bands", "1", "-o", "out/"]
OUTPUT_PATH = Path("out/in_x2.tif")
SIGNALS = [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]
EXIT_TIMEOUT_SECONDS = 30


def run_until_timeout(timeout, rng):
    """Run the command, and send it a random signal after `timeout` seconds. Return True if it completed anyway."""
    command = [*GEOSR_COMMAND, "upscale", *UPSCALE_ARGUMENTS, "--quiet"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.wait(timeout) == 0
        except subprocess.TimeoutExpired:
            process.send_signal(rng.choice(SIGNALS))
        return process.wait(EXIT_TIMEOUT_SECONDS) == 0


def run_with_kills(requested_kill_count, run_seconds, expected_bytes):
    """Repeat the command until enough runs were killed and one completed after them. Return both counts."""
    kill_count, completed_count, rng = 0, 0, random.Random(0)
    while kill_count < requested_kill_count or os.listdir(OUTPUT_PATH.parent):
        timeout = rng.uniform(0.1, 0.8) * run_seconds if kill_count < requested_kill_count else None
        is_complete = run_until_timeout(timeout, rng)
        if OUTPUT_PATH.exists():
            assert OUTPUT_PATH.read_bytes() == expected_bytes
        if is_complete:
            assert os.listdir(OUTPUT_PATH.parent) == [OUTPUT_PATH.name]
            OUTPUT_PATH.unlink()
            completed_count += 1
        else:
            kill_count += 1
    return kill_count, completed_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kill_count", type=int, nargs="?", default=50)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_raster("in.tif", load_pixels(760))
        run_seconds = min(time_upscale(*UPSCALE_ARGUMENTS).seconds for _ in range(2))  # the first run may compile
        expected_bytes = OUTPUT_PATH.read_bytes()
        OUTPUT_PATH.unlink()
        kill_count, completed_count = run_with_kills(args.kill_count, run_seconds, expected_bytes)
    print(
        f"{kill_count} kills; {completed_count} outputs, each identical byte for byte to an unbroken run's, "
        "with no work files left"
    )


if __name__ == "__main__":
    main()
