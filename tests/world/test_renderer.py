"""What the renderer asks of a model, and which of its frames it gives back."""

from dataclasses import replace

import numpy as np
import pytest
from stand_in_world import Tracer

from hardmile.engine.rendering import LayoutRenderer, scaled_camera
from hardmile.engine.scene.geometry import rear_axle_from_center, shift_forward
from hardmile.engine.storage import HardmileError
from hardmile.engine.town import make_town_scene, photographed
from hardmile.engine.world_model.clips import logged_clip
from hardmile.engine.world_model.controls import hole_over
from hardmile.engine.world_model.renderer import Take, WorldRenderer


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    whole = make_town_scene(0, 1)
    short = replace(whole, tracks=whole.tracks.during(0, 21), lights=whole.lights.during(0, 21))
    return photographed(short, tmp_path_factory.mktemp("pictures"), 64)


@pytest.fixture
def take(scene):
    others = scene.tracks.take([agent for agent in range(len(scene.tracks)) if agent != scene.ego])
    return Take(rear_axle_from_center(scene.tracks.poses[scene.ego]), others, scene.lights, 0)


def filmed(scene, take, shown=(20,), key="a", **conventions):
    model = Tracer(**conventions)
    return WorldRenderer(model, 80).open(scene).film(take, np.array(shown), np.array(shown) / 10, key), model


def logged(scene, step):
    return logged_clip(scene, scene.sensors.rig.cameras, np.array([step]), 48, 96)


def largest(script):
    return max(range(len(script.agents)), key=lambda agent: hole_over(script, [agent]).sum())


def test_frames_keep_the_rigs_calibration_and_follow_the_logs_last_pictures(scene, take):
    frames, model = filmed(scene, take, (15, 20))
    (asked,) = model.asked
    assert frames.anchor_step == 10 and np.array_equal(asked.anchor, logged(scene, 10).pictures[:, 0])
    assert np.array_equal(asked.script.world_from_ego, take.world_from_ego[10::5]) and not asked.hole.any()
    assert [frame.time_s for frame in frames.cameras] == [1.5] * 6 + [2.0] * 6 and not frames.lidars
    for frame, camera in zip(frames.cameras, scene.sensors.rig.cameras * 2, strict=True):
        assert frame.rgb().shape == (45, 80, 3)
        assert np.array_equal(frame.camera.intrinsics, scaled_camera(camera, 80).intrinsics)
        assert np.array_equal(frame.camera.ego_from_camera, camera.ego_from_camera)


def test_an_ego_that_leaves_the_log_is_anchored_before_that_and_its_layout_goes_with_it(scene, take):
    path = take.world_from_ego.copy()
    path[8:] = shift_forward(path[8:], 3.0)
    (frames, model), (_, plain) = (
        filmed(scene, replace(take, world_from_ego=path)),
        filmed(scene, take, (10, 20)),
    )
    assert frames.anchor_step == 5
    same = (model.asked[0].layout == plain.asked[0].layout).all(axis=(0, 2, 3, 4))
    assert same.tolist() == [True, False, False, False]


def test_without_an_earlier_picture_of_its_own_a_video_has_no_anchor(scene, take):
    for frames, model in (
        filmed(scene, take, (0, 5)),
        filmed(scene, replace(take, first_step=None)),
        filmed(replace(scene, sensors=None), take),
        filmed(scene, take, inpaints=False),
    ):
        assert frames.anchor_step == -1 and model.asked[0].anchor is None


@pytest.mark.parametrize("change", ["inserted", "removed", "moved", "swapped"])
def test_the_anchor_has_a_hole_over_a_changed_agent_and_no_other(scene, take, change):
    log, agents = logged(scene, 15).script, take.agents
    agent, poses = largest(log), agents.poses.copy()
    poses[agent] = shift_forward(poses[agent], 4.0)
    moved, everyone = replace(agents, poses=poses), list(range(len(agents)))
    more = agents.take([*everyone, agent])
    more = replace(more, ids=(*agents.ids, "new"), poses=np.concatenate([agents.poses, poses[[agent]]]))
    was, now = hole_over(log, [agent]), hole_over(replace(log, agents=moved.during(15, 1)), [agent])
    changed, expected = {
        "inserted": ({"agents": more}, now),
        "removed": ({"agents": agents.take([other for other in everyone if other != agent])}, was),
        "moved": ({"agents": moved}, was | now),
        "swapped": ({"looks": {agents.ids[agent]: None}}, was),
    }[change]
    assert (was != now).any()
    assert np.array_equal(filmed(scene, replace(take, **changed))[1].asked[0].hole, expected)


def test_a_long_video_goes_on_from_its_last_frame_with_the_reference_in_every_pass(scene, take):
    looks = {take.agents.ids[largest(logged(scene, 10).script)]: np.full((8, 8, 3), 200, np.uint8)}
    frames, model = filmed(scene, replace(take, looks=looks), (10, 20), frame_steps=1, frames=7)
    assert [asked.script.shape[1] for asked in model.asked] == [7, 7, 4]
    for number, asked in enumerate(model.asked):
        assert np.array_equal(asked.script.world_from_ego, take.world_from_ego[5 + 6 * number :][:7])
        assert asked.cue.mask.any() and (asked.cue.pictures[asked.cue.mask] == 200).all()
        assert not number or np.array_equal(asked.anchor, model.made[number - 1][:, -1])
    whole = filmed(scene, take, (10, 20), frame_steps=1)[0]
    for chained, one in zip(frames.cameras, whole.cameras, strict=True):
        assert abs(chained.rgb() - one.rgb().astype(int)).mean() < 3


def test_the_noise_depends_on_the_key_alone(scene, take):
    a, again, b = (filmed(scene, take, key=key)[0].cameras[0].image for key in "aab")
    assert a == again != b


def test_weights_for_the_front_camera_get_only_that(scene, take):
    frames, _ = filmed(scene, take, layout="wireframe", front_only=True)
    assert [frame.camera.name for frame in frames.cameras] == ["CAM_FRONT"]


def test_as_any_renderer_it_fills_in_the_steps_between_the_frames(scene, take):
    model, steps = Tracer(frame_steps=1), [5, 10]
    tracks = take.agents
    agents = replace(
        tracks, **{name: getattr(tracks, name)[:, steps] for name in ("poses", "velocities", "valid")}
    )
    chunk = agents, scene.lights, take.world_from_ego[steps]
    opened = WorldRenderer(model, 96).open(scene)
    frames, plain = (
        opened.render(*chunk, [-0.5, 0.0]),
        LayoutRenderer(96).open(scene).render(*chunk, [-0.5, 0.0]),
    )
    assert np.allclose(model.asked[0].script.world_from_ego, take.world_from_ego[5:11], atol=0.1)
    for frame, layout in zip(frames.cameras, plain.cameras, strict=True):
        assert (frame.camera.name, frame.time_s) == (layout.camera.name, layout.time_s)
        assert abs(frame.rgb() - layout.rgb().astype(int)).mean() < 12
    with pytest.raises(HardmileError, match="in order"):
        opened.render(*chunk, [0.0, 0.0])
