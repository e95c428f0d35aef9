from dataclasses import replace

import pytest
from small_run import in_this_process

from hardmile.actors.embedded_ray import embedded_ray
from hardmile.engine.logs import write_scenes
from hardmile.engine.storage import Folder
from hardmile.engine.town import make_town_scene


@pytest.fixture(scope="module")
def shared_ray():
    with embedded_ray(cpus=2, gpus=1):
        yield


@pytest.fixture
def without_ray():
    """For tests of what a job decides, which would spend most of their time on starting actors."""
    with in_this_process():
        yield


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """A store of six short scenes, one a file."""
    folder = tmp_path_factory.mktemp("café town ${x}")
    for index in range(6):
        scene = make_town_scene(0, index)
        scene = replace(scene, tracks=scene.tracks.during(0, 90), lights=scene.lights.during(0, 90))
        write_scenes(Folder.at(folder), f"{index}.parquet", [scene])
    return folder
