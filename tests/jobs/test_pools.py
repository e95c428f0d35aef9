import math
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hardmile.actors.autoscaler_limits import workers_of
from hardmile.actors.capacity import Machine, Resources, Room
from hardmile.actors.serving import ServedModel
from hardmile.actors.stages import Needs, Select
from hardmile.engine.storage import HardmileError
from hardmile.pipelines.config import GenerateConfig, ReconstructConfig
from hardmile.pipelines.pools import planned
from hardmile.pipelines.settings import resolve

PLACES = {"logs": "logs", "out": "out"}
LAPTOP = Room([Machine(2, 0, 16)])
CLOUD = Room([Machine(0, 0, 16)] + [Machine(32, 0, 128)] * 4 + [Machine(96, 8, 1000)] * 2, can_grow=True)
SPLATTING = [Needs("planner"), Needs("traffic"), Needs("renderer", 1), Needs("other")]


def plan(needs, room, served=None, scenes=10_000, **settings):
    cluster = resolve(GenerateConfig, PLACES | {"planner": "pdm_closed"} | settings).cluster
    return planned([Select(needs=each) for each in needs], served, cluster, room, scenes)


def sizes(found):
    return [(pool.need.least, pool.need.most) for pool in found.pools]


def test_a_profile_gives_gpus_only_where_pictures_are_made_and_yields_to_keys():
    def config(**settings):
        return resolve(GenerateConfig, PLACES | {"planner": "pdm_closed", "cluster": "a100"} | settings)

    assert (config().renderer.gpus, config().traffic.gpus, config().cluster.renderer.cpus) == (1, 0, 8)
    assert config(renderer="layout").renderer.gpus == config(**{"renderer.gpus": 0}).renderer.gpus == 0
    own = config(cluster={"name": "h100", "renderer": {"most": 4}}).cluster.renderer
    assert (own.cpus, own.most) == (10, 4)
    assert resolve(ReconstructConfig, PLACES | {"cluster": "h100"}).gpus == 1
    with pytest.raises(HardmileError, match="unknown cluster 'v100'; use local, a100, h100"):
        config(cluster="v100")
    with pytest.raises(HardmileError, match=r"cluster.other.most=2 must be at least 3"):
        config(**{"cluster.other.least": 3, "cluster.other.most": 2})


def test_pools_may_grow_to_the_autoscalers_limits_and_start_no_gpu_machine_for_its_cores():
    assert sizes(plan(SPLATTING, CLOUD, cluster="a100")) == [(1, 127), (1, 16), (1, 127)]
    assert sizes(plan(SPLATTING, CLOUD, scenes=5, cluster="a100")) == [(1, 5)] * 3


def test_on_one_machine_pools_share_the_cores():
    found = plan([Needs("planner", 0.5), Needs("traffic"), Needs("planner", 0.5)], Room([Machine(2, 1, 16)]))
    assert sizes(found) == [(1, 1), (2, 2), (1, 1)]
    assert sum(pool.need.cpus * pool.need.most for pool in found.pools) == 2
    assert sizes(plan([Needs()], LAPTOP, **{"cluster.workers": 5})) == [(5, 5)]


def test_gangs_leave_room_for_the_pools_that_feed_them():
    found = plan([Needs()], LAPTOP, ServedModel(int))
    assert (found.gangs.most, found.gangs.cpus, found.pools[0].need.cpus) == (2, 0.5, 0.5)
    found = plan([Needs()], CLOUD, ServedModel(int, 3, gpus=1), cluster="a100")
    assert (found.gangs.most, sizes(found)) == (4, [(1, 12)])
    found = plan([Needs()], Room([Machine(4, 0, 16)] * 2), ServedModel(int))
    assert found.gangs.most + found.pools[0].need.most == 8 and found.gangs.most == 4


@pytest.mark.parametrize(
    ("needs", "room", "served", "settings", "message"),
    [
        (SPLATTING, LAPTOP, None, {}, r"needs 1 GPUs in all.*has 1 x \(2 CPU, 0 GPU, 16 GB\)"),
        ([Needs("other", 0.6), Needs(), Needs("other", 0.6)], Room([Machine(8, 1, 9)]), None, {}, "1.2 GPUs"),
        ([Needs()], CLOUD, ServedModel(int, 12, gpus=1), {}, "12 ranks on one machine.*up to 4 x"),
        ([Needs()], CLOUD, None, {"cluster.other.memory_gb": 2000}, r"1 x \(1 CPU, 0 GPU, 2000 GB\)"),
    ],
)
def test_a_plan_that_cannot_fit_is_refused_with_need_and_supply(needs, room, served, settings, message):
    with pytest.raises(HardmileError, match=message):
        plan(needs, room, served, **settings)


@pytest.mark.parametrize("name", ["kuberay", "gcp"])  # on AWS, `ray up` fills in the resources
@pytest.mark.parametrize("profile", ["a100", "h100"])
def test_the_profiles_can_use_every_gpu_of_our_cluster_files(name, profile):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    config = next(yaml.safe_load_all((Path(__file__).parents[2] / "clusters" / f"{name}.yaml").read_text()))
    if name == "kuberay":
        cluster = {"metadata": {"name": "a", "namespace": "b"}, "spec": config["spec"]["rayClusterSpec"]}
        config = _derive_autoscaling_config_from_ray_cr(cluster)
    room = Room([Machine.of(each) for each in workers_of(config)], can_grow=True)
    gpus = sum(machine.gpus for machine in room.machines)
    assert sizes(plan(SPLATTING, room, cluster=profile))[1] == (1, gpus)


def test_no_memory_is_asked_of_machines_that_do_not_state_theirs():
    room = Room([Machine(64, 0, math.inf)], can_grow=True)
    assert sizes(plan([Needs()], room, cluster="a100")) == [(1, 64)] and not room.states_memory


@given(st.integers(1, 8), st.sampled_from([0.1, 0.25, 0.3, 0.6, 1.0, 2.0]))
def test_a_share_of_a_gpu_never_straddles_cards(cards, gpus):
    fitting = Room([Machine(999, cards, 999)]).take(Resources(gpus=gpus), math.inf)
    assert fitting == (cards * int(1 / gpus) if gpus <= 1 else cards // 2)
