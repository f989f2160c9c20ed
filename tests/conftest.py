import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.s3 import bucket, s3_server  # noqa: F401

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with Ctrl-C ignored
pytest.register_assert_rewrite("tests.guards", "tests.oracle")
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=3000)  # --hypothesis-profile=thorough
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory, worker_id):
    """One for all the processes of this test run, so that few kernels are compiled twice."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILER_CACHE_DIR", os.environ.get("TILER_CACHE_DIR") or str(folder))
        yield


@pytest.fixture(scope="session")
def kernels():
    """Compiles at once what the operation cases need: a compiler for each kernel would take four times as long."""
    from tests.operation_cases import CASES, compile_for

    compile_for(CASES.values())


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the published models and scenes are not in {folder}")
    return folder
