from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hardmile.engine.rendering import LayoutRenderer, project_points, rig_for, standard_rig
from hardmile.engine.rendering.ground import AREA_RANGE_M
from hardmile.engine.rendering.palette import AGENT_RAMPS, COLOURS, INTENSITIES, LIGHT_RAMPS, SHADES, Paint
from hardmile.engine.rendering.views import BEAM_ELEVATIONS_RAD, LIDAR_RANGE_M
from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.road_map import Lane, Light, Lights, Mark, RoadMap, Sign
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Lidar, Rig, SensorLog
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.storage import HardmileError

CAR = (4.5, 2.0, 1.6)
NO_LIGHTS = Lights()


def rectangle(x0, y0, x1, y1):
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], float)


def lane(name, x0, x1, y, **options):
    left_m = 2.0 * np.sign(x1 - x0)
    return Lane(
        name, *(np.array([[x0, y + side], [x1, y + side]]) for side in (0, left_m, -left_m)), **options
    )


def boxes(poses=(), sizes=CAR, categories=Category.VEHICLE):
    poses = np.array(poses, float).reshape(-1, 1, 3)
    count = len(poses)
    return Tracks(
        tuple(map(str, range(count))),
        np.full(count, categories, np.uint8),
        np.full((count, 3), sizes, float),
        poses,
        np.zeros((count, 1, 2)),
        np.ones((count, 1), bool),
    )


def street(rig=None):
    """Along x: tiles that overlap at 8 and abut at 11, a stop line at 16 and a crosswalk beyond."""
    lanes = [
        lane("near", -20, 16, 0, left_mark=Mark.DASHED_WHITE, right_mark=Mark.SOLID_YELLOW),
        lane("oncoming", 16, -20, 4, left_mark=Mark.DASHED_WHITE, right_mark=Mark.NONE),
        lane("far", 16, 60, 0, sign=Sign.STOP, in_intersection=True),
    ]
    tiles = [rectangle(-20, -3, 8.5, 6), rectangle(7.5, -3, 11, 6), rectangle(11, -3, 60, 6)]
    road_map = RoadMap.from_lanes(lanes, tiles, crosswalks=[rectangle(19, -3, 24, 6)])
    sensors = rig and SensorLog(rig, (), np.zeros((1, 1)))
    return Scene("street", "test", "street", boxes([0, 0, 0]), 0, road_map, sensors=sensors)


def tilted_rig():
    def tilt(ego_from_sensor):
        tilted = ego_from_sensor.copy()
        tilted[:3, :3] = Rotation.from_euler("xyz", [0.05, 0.08, 0.6]).as_matrix() @ tilted[:3, :3]
        return tilted

    rig = standard_rig()
    cameras = tuple(replace(camera, ego_from_camera=tilt(camera.ego_from_camera)) for camera in rig.cameras)
    return Rig(cameras, (Lidar("TILTED", tilt(rig.lidars[0].ego_from_lidar)),))


def render(agents=None, lights=NO_LIGHTS, pose=(0, 0, 0), scene=None, width=400):
    opened = LayoutRenderer(width).open(scene or street())
    return opened.render(agents or boxes(), lights, np.array([pose], float), [0.0])


def pixel(frame, point):
    u, v, _ = project_points(frame.camera, np.array(point, float))
    return int(v), int(u)


def shows(frame, point, entry):
    return np.array_equal(frame.rgb()[pixel(frame, point)], COLOURS[entry])


def slow_cast(origin, rays, agents):
    """(A + 1, ...): distance in ray lengths to each box, tried face by face, and last to the ground."""
    distances = np.full((len(agents) + 1, *rays.shape[:-1]), np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        ground = -origin[2] / rays[..., 2]
        distances[-1] = np.where((ground > 0) & (ground <= AREA_RANGE_M), ground, np.inf)
        for nearest, (x, y, heading), size in zip(
            distances[:-1], agents.poses[:, 0], agents.sizes_m, strict=True
        ):
            axes = Rotation.from_euler("z", heading).as_matrix()
            start, along = (origin - [x, y, size[2] / 2]) @ axes, rays @ axes
            for axis in range(3):
                for side in (-0.5, 0.5):
                    distance = (side * size[axis] - start[axis]) / along[..., axis]
                    on_box = (np.abs(start + distance[..., None] * along) <= size / 2 + 1e-9).all(axis=-1)
                    np.minimum(nearest, distance, out=nearest, where=on_box & (distance >= 0.1))
    return distances


def scattered(seed):
    """Boxes all round, some of them long enough to reach behind a camera."""
    rng = np.random.default_rng(seed)
    poses = np.column_stack([rng.normal(0, 9, (8, 2)), rng.uniform(-3.1, 3.1, 8)])
    return boxes(
        poses, rng.uniform([0.5, 0.5, 0.8], [14, 2.6, 3.5], (8, 3)), rng.integers(0, len(Category), 8)
    )


@given(st.integers(0, 10_000))
def test_depth_and_instances_match_the_slow_twin(seed):
    agents = scattered(seed)
    for frame in render(agents, scene=street(tilted_rig()), width=64).cameras:
        camera = frame.camera
        u, v = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
        rays = np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(camera.intrinsics).T
        distances = slow_cast(camera.ego_from_camera[:3, 3], rays @ camera.ego_from_camera[:3, :3].T, agents)
        depth = distances.min(axis=0)
        np.testing.assert_allclose(frame.depth_m(), np.where(np.isinf(depth), 0, depth), atol=0.0051)
        # Surfaces within a centimetre of each other may go either way.
        claimed = np.take_along_axis(distances, frame.agent_indices()[None], axis=0)[0]
        np.testing.assert_allclose(claimed, depth, atol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_lidar_matches_the_slow_twin(seed):
    agents = scattered(seed)
    (sweep,) = render(agents, scene=street(tilted_rig()), width=16).lidars
    azimuths = np.radians(np.arange(0.0, 360.0, 0.5))
    angles = [(azimuth, -elevation) for elevation in BEAM_ELEVATIONS_RAD for azimuth in azimuths]
    beams = Rotation.from_euler("ZY", angles).apply([1, 0, 0])
    ego_from_lidar = sweep.lidar.ego_from_lidar
    distances = slow_cast(ego_from_lidar[:3, 3], beams @ ego_from_lidar[:3, :3].T, agents)
    ranges, who = distances.min(axis=0), distances.argmin(axis=0)
    hit = ranges <= LIDAR_RANGE_M
    np.testing.assert_allclose(sweep.points[:, :3], beams[hit] * ranges[hit, None], atol=0.004)
    on_box = ranges[hit] < distances[-1, hit] - 1e-6
    assert on_box.any()
    assert (sweep.points[on_box, 3] == INTENSITIES[AGENT_RAMPS[agents.categories[who[hit][on_box]]]]).all()
    assert (sweep.points * 128 % 1 == 0).all()


def test_lidar_intensity_follows_the_paint():
    (sweep,) = render().lidars
    x, y, _, intensity = (sweep.points + np.append(sweep.lidar.ego_from_lidar[:3, 3], 0)).T
    assert set(intensity[(abs(x) < 10) & (abs(y) < 1.5)]) == {INTENSITIES[Paint.ROAD]}
    assert set(intensity[(abs(x) < 10) & (abs(y + 2) < 0.05)]) == {INTENSITIES[Paint.YELLOW_LINE]}
    assert set(intensity[y < -4]) == {INTENSITIES[Paint.GROUND]}


def test_a_box_fills_the_bounds_of_its_projected_corners():
    pose = np.array([14.0, 1.0, 0.5])
    front = render(boxes(pose)).cameras[0]
    footprint = transform(pose, rectangle(-2.25, -1, 2.25, 1))
    corners = project_points(front.camera, np.array([[*xy, z] for xy in footprint for z in (0, 1.6)]))[:, :2]
    seen = np.argwhere(front.agent_indices() == 0)[:, ::-1] + 0.5
    np.testing.assert_allclose([seen.min(0), seen.max(0)], [corners.min(0), corners.max(0)], atol=1.5)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_near_boxes_hide_far_ones_in_any_order(order):
    agents = boxes([[10, 0, 0], [20, 0, 0], [30, 0, 0]], [CAR, (1, 1, 1), (10, 2.5, 4)]).take(order)
    assert set(render(agents).cameras[0].agent_indices().ravel()) == {-1, 0, 2}


def test_absent_agents_are_not_drawn_and_keep_their_index():
    agents = boxes([[10, 0, 0], [20, 0, 0]])
    agents.valid[0] = False
    assert set(render(agents).cameras[0].agent_indices().ravel()) == {-1, 1}


@pytest.mark.parametrize("category", Category)
def test_colour_tells_category_and_front_from_back(category):
    for heading, shade in ((0, 0), (np.pi, SHADES - 1)):
        front = render(boxes([10, 0, heading], categories=category), width=100).cameras[0]
        assert shows(front, (7.75, 0, 0.8), AGENT_RAMPS[category] + shade)


def test_the_map_is_painted_without_seams():
    front = render().cameras[0]
    for point, paint in [
        ((10, -2, 0), Paint.YELLOW_LINE),
        ((10, -3.1, 0), Paint.ROAD_EDGE),
        ((10, -4.5, 0), Paint.GROUND),
        ((16, 0, 0), Paint.STOP_LINE),
        ((21.5, 0, 0), Paint.CROSSWALK),
        ((10, 0, 3), Paint.SKY),
    ]:
        assert shows(front, point, paint), paint.name
    (far, column), (near, _) = pixel(front, (14, 0, 0)), pixel(front, (6.5, 0, 0))
    assert (front.rgb()[far:near, column] == COLOURS[Paint.ROAD]).all()


@pytest.mark.parametrize("ego_x", [-3.0, -1.3, 0.0])
def test_dashes_stay_put_in_the_world(ego_x):
    front = render(pose=(ego_x, 0, 0)).cameras[0]
    for x, paint in ((7, Paint.ROAD), (9, Paint.ROAD), (10.5, Paint.WHITE_LINE), (12.5, Paint.WHITE_LINE)):
        assert shows(front, (x - ego_x, 2, 0), paint)


@pytest.mark.parametrize("state", [Light.GREEN, Light.YELLOW, Light.RED])
def test_a_light_shows_its_state_only_to_its_own_lane(state):
    lights = Lights(np.array([2]), np.array([[state]], np.uint8))
    for pose, visible in (((10, 0, 0), True), ((46, 0, np.pi), False)):
        front = render(lights=lights, pose=pose).cameras[0]
        assert (front.rgb() == COLOURS[LIGHT_RAMPS[state] + SHADES - 1]).all(axis=-1).any() == visible
        assert (front.agent_indices() == -1).all()


@given(st.floats(-5000, 5000), st.floats(-5000, 5000), st.floats(-3.14, 3.14))
def test_frames_do_not_depend_on_the_world_frame(x, y, heading):
    moved_from_world, pose = np.array([x, y, heading]), np.array([0.31, 0.17, 0.043])
    scene, agents = street(), scattered(1)
    lights = Lights(np.array([2]), np.array([[Light.RED]], np.uint8))
    moved = replace(scene, map=scene.map.transformed(moved_from_world))
    here = render(agents, lights, pose, scene, 100)
    there = render(
        agents.transformed(moved_from_world), lights, transform(moved_from_world, pose), moved, 100
    )
    for a, b in zip(here.cameras, there.cameras, strict=True):
        assert (a.image, a.depth, a.instances) == (b.image, b.depth, b.instances)
    np.testing.assert_array_equal(here.lidars[0].points, there.lidars[0].points)


def test_a_chunk_is_its_frames_in_order():
    agents = boxes([12, 0, 0]).during(0, 2)
    frames = (
        LayoutRenderer(100)
        .open(street())
        .render(agents, Lights(), np.array([[0, 0, 0], [3, 0, 0.0]]), [-0.5, 0])
    )
    singles = render(boxes([12, 0, 0]), width=100).cameras + render(pose=(3, 0, 0), width=100).cameras
    assert [frame.image for frame in frames.cameras] == [frame.image for frame in singles]
    assert [frame.time_s for frame in frames.cameras + frames.lidars] == [-0.5] * 6 + [0] * 6 + [-0.5, 0]


def test_a_scene_keeps_its_own_cameras_and_gets_the_standard_lidar():
    portrait = replace(standard_rig().cameras[0], name="ring_front_center", width=1550, height=2048)
    scene = street(Rig((portrait,)))
    assert rig_for(scene).cameras == (portrait,)
    frames = render(scene=scene)
    (frame,) = frames.cameras
    assert (frame.camera.name, frame.rgb().shape) == ("ring_front_center", (400, 303, 3))
    point = np.array([10.0, 1.0, 0.5])
    expected = project_points(portrait, point) * [303 / 1550, 400 / 2048, 1]
    np.testing.assert_allclose(project_points(frame.camera, point), expected)
    assert [sweep.lidar.name for sweep in frames.lidars] == ["LIDAR_TOP"]


def test_the_standard_cameras_see_all_round():
    angles = np.radians(np.arange(360))
    ring = np.column_stack([30 * np.cos(angles), 30 * np.sin(angles), np.ones(360)])
    u = np.array([project_points(camera, ring)[:, 0] for camera in standard_rig().cameras])
    assert ((u >= 0) & (u < 1600)).any(axis=0).all()


def test_a_scene_with_no_map_is_bare_ground():
    front = render(scene=replace(street(), map=RoadMap.from_lanes())).cameras[0]
    assert shows(front, (10, 0, 0), Paint.GROUND)


def test_a_width_of_zero_is_refused():
    with pytest.raises(HardmileError, match="width is 0"):
        LayoutRenderer(0)
