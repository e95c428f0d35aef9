from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely

from hardmile.engine.logs.sensor_frames import read_sensor_frames
from hardmile.engine.rendering import LayoutRenderer, project_points, standard_rig
from hardmile.engine.rendering.solids import HEADING, LENGTH, WIDTH
from hardmile.engine.scene.geometry import rear_axle_from_center
from hardmile.engine.storage import HardmileError
from hardmile.engine.town import LAYOUTS, make_town_scene, photographed
from hardmile.engine.town.scenery import footprints, props_of
from hardmile.engine.town.sensors import Moment, Studio

WIDTH_PX = 128
CAMERAS = [camera.name for camera in standard_rig().cameras]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    whole = make_town_scene(0, 1)
    return photographed(
        replace(whole, tracks=whole.tracks.during(60, 6)), tmp_path_factory.mktemp("town"), WIDTH_PX
    )


def test_every_keyframe_reads_as_a_log(scene):
    frames = read_sensor_frames(scene, [0, 5], 0, [*CAMERAS, "LIDAR_TOP"])
    assert [frame.rgb().shape for frame in frames.cameras] == [(72, 128, 3)] * 12
    assert [frame.time_s for frame in frames.lidars] == [0.0, 0.5]
    for sweep in frames.lidars:
        assert len(sweep.points) > 15_000
        assert 0.5 < sweep.points[:, 3].max() <= 1.0
        assert sweep.points[:, 2].min() == pytest.approx(-sweep.lidar.ego_from_lidar[2, 3], abs=0.01)
    assert set(np.fromfile(scene.sensors.files[-1].path, "<f4")[4::5]) == set(range(32))
    assert (scene.sensors.track_elevations_m == scene.tracks.sizes_m[:, 2:] / 2).all()


def test_the_same_scene_gives_the_same_bytes(scene, tmp_path):
    again = photographed(scene, tmp_path, WIDTH_PX)
    assert {Path(file.path) for file in again.sensors.files} == set(tmp_path.iterdir())
    for first, second in zip(scene.sensors.files, again.sensors.files, strict=True):
        assert Path(first.path).read_bytes() == Path(second.path).read_bytes()


def test_a_point_has_one_colour_from_two_places(scene):
    frames = read_sensor_frames(scene, [0, 5], 0, [*CAMERAS, "LIDAR_TOP"])
    before, after = (scene.sensors.files[index].world_from_ego for index in (0, -1))
    assert np.linalg.norm((after - before)[:2, 3]) > 2.0
    points = frames.lidars[0].points[:, :3] + frames.lidars[0].lidar.ego_from_lidar[:3, 3]
    later = np.linalg.inv(after) @ before
    matched, shuffled = [], []
    for first, second in zip(frames.cameras[:6], frames.cameras[6:], strict=True):
        pixels = np.array(
            [project_points(first.camera, at) for at in (points, points @ later[:3, :3].T + later[:3, 3])]
        )[..., :2]
        (u0, v0), (u1, v1) = (
            pixels[:, ((pixels >= 0) & (pixels < (128, 72))).all(axis=(0, 2))].astype(int).transpose(0, 2, 1)
        )
        colours = first.rgb()[v0, u0].astype(float)
        matched += np.abs(colours - second.rgb()[v1, u1]).mean(axis=1).tolist()
        shuffled += np.abs(colours[::-1] - second.rgb()[v1, u1]).mean(axis=1).tolist()
    assert np.median(matched) < 8 and np.median(shuffled) > 30  # nearest pixels, so a few levels remain


def test_agents_show_where_the_layout_puts_them(scene):
    others = scene.tracks.take(np.delete(np.arange(len(scene.tracks)), scene.ego))
    pose = rear_axle_from_center(scene.tracks.poses[scene.ego, :1])
    layout = LayoutRenderer(WIDTH_PX).open(scene).render(others, scene.lights, pose, [0.0])
    studio = Studio(scene, WIDTH_PX)
    full = Moment(studio, 0)
    studio.figures = [parts[:0] for parts in studio.figures]
    empty = Moment(studio, 0)
    boxed = np.array([frame.agent_indices() >= 0 for frame in layout.cameras])
    shown = np.array([full.depth_m(camera) != empty.depth_m(camera) for camera in range(6)])
    assert shown.sum() > 0.5 * boxed.sum() > 500
    assert (shown & boxed).sum() > 0.99 * shown.sum()


@pytest.mark.parametrize("index", range(len(LAYOUTS)))
def test_scenery_is_clear_of_roads_and_tracks(index):
    scene = make_town_scene(1, index)
    props, tracks = props_of(scene), scene.tracks
    corners = footprints(props[:, : HEADING + 1], props[:, [LENGTH, WIDTH]])
    assert len(props) > 100 and not scene.map.on_road(corners.reshape(-1, 2)).any()
    centres = shapely.points(tracks.poses[tracks.valid][:, :2])
    assert not shapely.STRtree(shapely.polygons(corners)).query(centres, "dwithin", 1.0).size


def test_a_width_of_zero_is_refused(scene, tmp_path):
    with pytest.raises(HardmileError, match="width is 0"):
        photographed(scene, tmp_path, 0)
