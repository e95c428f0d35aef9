from dataclasses import replace

import pytest
import shared_kernels
from ray_cluster import ray_cluster

from hardmile.engine.town import make_town_scene

NODE_TYPES = {
    "cpu": {"resources": {"CPU": 1}, "min_workers": 0, "max_workers": 2},
    "gpu": {"resources": {"CPU": 1, "GPU": 1}, "min_workers": 0, "max_workers": 1},
}


@pytest.fixture(scope="package")
def cluster(tmp_path_factory, s3):
    """Its nodes reach the S3 server, and can import the helpers in tests/."""
    environment = s3.environment | shared_kernels.ENVIRONMENT
    with ray_cluster(tmp_path_factory.mktemp("cluster"), NODE_TYPES, environment) as started:
        yield started


@pytest.fixture(scope="package")
def short_scenes():
    scenes = (make_town_scene(0, index) for index in range(6))
    return [replace(s, tracks=s.tracks.during(0, 90), lights=s.lights.during(0, 90)) for s in scenes]
