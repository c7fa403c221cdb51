"""Fixtures and settings for all tests."""

import json
import logging
import os
import shutil
import sys
import threading
from dataclasses import dataclass
from functools import partial
from http.server import ThreadingHTTPServer

import pytest
from hypothesis import HealthCheck, settings
from support import SHARED_DIRECTORY, RangeRequestHandler

from geosr.cli.main import main

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run concurrently, and torch's idle threads busy-wait
# pytest attaches handlers to every logger that does not propagate. With a handler, this one slows torch.export down.
logging.getLogger("torch.__trace").addHandler = lambda handler: None
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=15, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=400)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """Hide the user's settings, cache, proxies and credentials, and point every default endpoint at loopback.

    Set TEST_CACHE to a persistent directory to reuse compiled models between test runs.
    """
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # workers share one cache
        base_directory = base_directory.parent
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("GEOSR_", "AWS_")) or "proxy" in name.lower():
                patch.delenv(name)
        patch.setenv("GEOSR_CACHE", os.environ.get("TEST_CACHE", str(base_directory / "cache")))
        patch.setenv("GEOSR_RELEASES", "http://127.0.0.1:9/")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        patch.setenv("AWS_S3_ENDPOINT", "127.0.0.1:9")
        patch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
        yield


@pytest.fixture(autouse=True)
def select_device(request, monkeypatch):
    """Skip a test marked `gpu` if there is no GPU. Hide GPUs from all other tests and from their subprocesses."""
    if request.node.get_closest_marker("gpu"):
        import torch

        if not (torch.cuda.is_available() or torch.backends.mps.is_available()):
            pytest.skip("needs a GPU")
    else:
        monkeypatch.setenv("GEOSR_DEVICE", "cpu")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr("geosr.engine.runtime.may_have_gpu", lambda: False)


@pytest.fixture(autouse=True)
def select_backend(request, monkeypatch):
    """Make `--backend auto` select torch in tests marked `eager_backend`.

    OpenVINO takes seconds to compile each combination of model, scale and shape.
    """
    if request.node.get_closest_marker("eager_backend"):
        monkeypatch.setattr("geosr.engine.runtime._is_compilation_slower", lambda plan: True)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of large test data beside the repository. If it is missing, tests skip, or fail in CI."""
    if not SHARED_DIRECTORY.is_dir():
        if os.environ.get("CI"):
            pytest.fail("needs ../shared")
        pytest.skip("needs ../shared")
    return SHARED_DIRECTORY


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """The JSON objects that `--json` printed, one per line."""
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def run_geosr(capfd, monkeypatch):
    """A function that runs the command in this process, and asserts its exit code and that it had no internal error."""

    def run_command(*arguments, exit_code=0):
        monkeypatch.setattr(sys, "argv", ["geosr", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        result = CommandResult(exit_info.value.code or 0, *capfd.readouterr())
        assert result.exit_code == exit_code, result.stderr
        assert "unexpectedly" not in result.stderr
        return result

    return run_command


@pytest.fixture
def assert_upscale_fails(run_geosr, tmp_path):
    """A function that asserts that `geosr upscale` fails with one line and creates no file, and returns that line."""

    def assert_failure(source, *arguments, exit_code=1):
        paths_before = set(tmp_path.rglob("*"))
        result = run_geosr("upscale", source, "-o", "refused/", "-q", *arguments, exit_code=exit_code)
        error_lines = result.stderr.splitlines()
        assert len(error_lines) == 1, error_lines
        assert set(tmp_path.rglob("*")) == paths_before
        return error_lines[0]

    return assert_failure


@pytest.fixture
def http_server(tmp_path):
    """A loopback server at `url` for the directory `root`. `RangeRequestHandler` describes its other attributes."""
    root = tmp_path / "site"
    root.mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(RangeRequestHandler, directory=root))
    server.requests, server.failure_count, server.token = [], 0, None
    server.root, server.url = root, f"http://127.0.0.1:{server.server_port}"
    server.publish_file = lambda source, name: shutil.copy(source, root / name)
    threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
