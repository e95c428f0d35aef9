from dataclasses import replace

import pytest

from hardmile.engine.splatting.raster import using_threads
from hardmile.engine.town import make_town_scene, photographed


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """The other test process has the other core."""
    with using_threads(1):
        yield


@pytest.fixture(scope="session")
def street(tmp_path_factory):
    """Seven keyframes at 10 m/s between parked cars, with oncoming traffic and people, 128 pixels wide."""
    whole = make_town_scene(0, 1)
    short = replace(whole, tracks=whole.tracks.during(45, 31))
    return photographed(short, tmp_path_factory.mktemp("street"), 128)
