import os
import uuid
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from ray_cluster import CHEAP
from s3_server import s3_server
from threadpoolctl import threadpool_limits
from traffic_scenes import RULES

from hardmile.engine.traffic.flow import BehaviorFlow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")
# As in a worker. More threads give other last bits, and spin while the other test process has the core.
torch.set_num_threads(1)
threadpool_limits(1)
os.environ.update(CHEAP, RAY_enable_metrics_collection="0")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with many tests go first, as in xdist. The cluster's few slow ones must not come last."""
    sizes = Counter(item.path for item in items)
    sizes.update({path: 8 for path in sizes if path.parent.name == "cluster"})
    items.sort(key=lambda item: (-sizes[item.path], item.path))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real logs in ../shared/data are absent")
    return folder


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An S3 server with one bucket, which this process and its later children reach as `s3.uri`."""
    with s3_server(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def s3_folder(s3, tmp_path, monkeypatch):
    """The URI of an empty folder in that bucket, with a cache of this test's own for copies from it."""
    monkeypatch.setenv("HARDMILE_CACHE", str(tmp_path / "cache"))
    return f"{s3.uri}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def flow():
    return BehaviorFlow()


@pytest.fixture(scope="session", params=["rules", "behavior_flow"])
def model(request):
    """Each traffic model."""
    return RULES if request.param == "rules" else request.getfixturevalue("flow")
