"""One small reconstruction of the town: its quality, the edits that it renders, and its files."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import shapely
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from hardmile.engine.logs import read_sensor_frames
from hardmile.engine.rendering import project_points
from hardmile.engine.rendering.views import CameraView
from hardmile.engine.scene.geometry import invert, rear_axle_from_center, transform
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category, Tracks
from hardmile.engine.splatting import (
    Settings,
    SplatSceneRenderer,
    load_reconstruction,
    reconstruct_scene,
    write_ply,
)
from hardmile.engine.splatting.capture import lens_of
from hardmile.engine.splatting.files import FILE, save_graph
from hardmile.engine.splatting.frames import moved
from hardmile.engine.splatting.ply import PLY_FILE
from hardmile.engine.splatting.raster import rasterise
from hardmile.engine.storage import Folder
from hardmile.engine.town.sensors import Moment, Studio

SETTINGS = Settings(width=128, passes=21, holdout_every=8)  # the fewest passes that reach every stage
STEP, HELD_OUT_STEP = 10, 20
PARKED = "parked-6"  # 8 m ahead at STEP, on the right
AHEAD = (12.0, 0.8, 0.5)  # a free place on the road, in the ego's frame


@pytest.fixture(scope="module")
def made(street, tmp_path_factory):
    return reconstruct_scene(street, tmp_path_factory.mktemp("splats"), SETTINGS)


@pytest.fixture(scope="module")
def renderer(street, made):
    return SplatSceneRenderer(street, made.graph, SETTINGS.width)


def ego_at(street, step=STEP):
    return rear_axle_from_center(street.tracks.poses[street.ego, step])


def others(street, step=STEP, without=None):
    kept = [a for a, name in enumerate(street.tracks.ids) if a != street.ego and name != without]
    return street.tracks.take(kept).during(step, 1)


def render(renderer, agents, ego):
    return renderer.render(agents, Lights(), ego[None], [0.0])


def pixels(frames):
    return np.array([frame.rgb() for frame in frames.cameras], float)


def psnr(found, expected):
    return 10 * math.log10(255**2 / np.square(found - expected).mean())


def logged(street, step):
    return read_sensor_frames(
        street, [step], step, [*(c.name for c in street.sensors.rig.cameras), "LIDAR_TOP"]
    )


def test_it_matches_pictures_that_it_saw_and_did_not(street, made, renderer):
    train, holdout = made.notes["train"], made.notes["holdout"]
    assert (train["pictures"], holdout["pictures"]) == (36, 6)
    assert train["psnr"] > 24.5 and train["ssim"] > 0.8 and train["depth_error_m"] < 0.15
    assert holdout["psnr"] > 20.5 and holdout["ssim"] > 0.7 and holdout["depth_error_m"] < 0.2
    # Again through the renderer, which knows only planar poses, and beside copying the last keyframe.
    truth = pixels(logged(street, HELD_OUT_STEP))
    found = pixels(render(renderer, others(street, HELD_OUT_STEP), ego_at(street, HELD_OUT_STEP)))
    assert psnr(found, truth) > max(19.5, psnr(pixels(logged(street, HELD_OUT_STEP - 5)), truth) + 6)


def test_a_sideways_shift_shows_what_is_there(street, renderer):
    shifted = replace(street.tracks, poses=street.tracks.poses.copy())
    shifted.poses[street.ego, STEP] = transform(shifted.poses[street.ego, STEP], np.array([0.0, 2.0, 0.0]))
    studio = Studio(street, SETTINGS.width)
    studio.scene = replace(street, tracks=shifted)
    moment, frames = Moment(studio, STEP), render(renderer, others(street), ego_at(studio.scene))
    truth = np.array([moment.picture(camera) for camera in range(6)], float)
    assert psnr(pixels(frames), truth) > max(22, psnr(pixels(logged(street, STEP)), truth) + 6)


def alone(name, category, size_m, pose):
    arrays = np.array([size_m], float), pose[None, None], np.zeros((1, 1, 2)), np.ones((1, 1), bool)
    return Tracks((name,), np.array([category], np.uint8), *arrays)


def outline(camera, pose, bottom_m, size_m):
    """Of a box in the ego's frame, in the picture."""
    corners = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0, 1)))) * size_m + (0, 0, bottom_m)
    corners[:, :2] = transform(pose, corners[:, :2])
    return shapely.multipoints(project_points(camera, corners)[:, :2]).convex_hull


def within(shape, mask):
    """Which of the mask's pixels have their centre in the shape."""
    rows, columns = np.nonzero(mask)
    return shapely.contains_xy(shape, columns + 0.5, rows + 0.5)


EDITS = {
    "moved": (PARKED, Category.VEHICLE, None),
    "swapped": (f"another\n{PARKED}", Category.VEHICLE, None),
    "inserted car": ("new", Category.VEHICLE, (4.0, 1.7, 1.4)),
    "inserted bus": ("new", Category.VEHICLE, (9.0, 2.5, 3.0)),
    "inserted person": ("new", Category.PEDESTRIAN, TYPICAL_SIZE_M[Category.PEDESTRIAN]),
    "inserted barrier": ("new", Category.BARRIER, TYPICAL_SIZE_M[Category.BARRIER]),
}


def edit(street, name, category, size_m):
    size_m = size_m or street.tracks.sizes_m[street.tracks.ids.index(PARKED)]
    return alone(name, category, size_m, transform(ego_at(street), np.array(AHEAD)))


@pytest.fixture(scope="module")
def empty(street, renderer):
    return render(renderer, others(street).take([]), ego_at(street))


@pytest.mark.parametrize("kind", EDITS)
def test_an_edited_agent_lies_inside_its_box(street, made, empty, kind):
    agent = edit(street, *EDITS[kind])
    frames = render(SplatSceneRenderer(street, made.graph, SETTINGS.width), agent, ego_at(street))
    front, size_m, pose = frames.cameras[0], agent.sizes_m[0], np.array(AHEAD)
    ((bottom_m,),) = frames.elevations_m
    box, own = outline(front.camera, pose, bottom_m, size_m), front.agent_indices() == 0
    assert abs(bottom_m) < 0.3
    assert within(box.buffer(1.0), own).all()

    changed = np.abs(pixels(frames) - pixels(empty)).max(axis=3) > 30
    shadow = outline(front.camera, pose, bottom_m, size_m * (1, 1, 0) + (1.5, 1.5, 0))
    assert own.sum() > 0.5 * box.area and changed[0][own].mean() > 0.5
    assert within(box.union(shadow).buffer(2.0), changed[0]).all() and not changed[1:].any()

    # What is new in the sweep lies in the box too, but for beams that graze its edge.
    (sweep,), (before,) = frames.lidars, empty.lidars
    known = set(map(bytes, before.points))
    points = moved(sweep.lidar.ego_from_lidar, sweep.points[[bytes(p) not in known for p in sweep.points]])
    points = points[points[:, 2] > bottom_m + 0.2]
    local = np.column_stack([transform(invert(pose), points[:, :2]), points[:, 2] - bottom_m - size_m[2] / 2])
    outside_m = (np.abs(local) - size_m / 2).max(axis=1)
    assert len(points) > 10 and (outside_m < 0.15).mean() > 0.9


def test_a_swap_changes_the_look_and_the_same_name_keeps_it(street, made, renderer):
    own, swapped = (
        render(renderer, edit(street, *EDITS[kind]), ego_at(street)) for kind in ("moved", "swapped")
    )
    body = own.cameras[0].agent_indices() == 0
    assert np.abs(pixels(own) - pixels(swapped))[0][body].mean() > 10
    anew = SplatSceneRenderer(street, made.graph, SETTINGS.width)
    assert (
        render(anew, edit(street, *EDITS["swapped"]), ego_at(street)).cameras[0].image
        == swapped.cameras[0].image
    )


def test_a_removed_car_leaves_road(street, renderer):
    studio, valid = Studio(street, SETTINGS.width), street.tracks.valid.copy()
    valid[street.tracks.ids.index(PARKED)] = False
    with_car, studio.scene = Moment(studio, STEP), replace(street, tracks=replace(street.tracks, valid=valid))
    moment, frames = Moment(studio, STEP), render(renderer, others(street, without=PARKED), ego_at(street))
    truth, true_m = np.array(moment.picture(0), float), moment.depth_m(0)
    # The road and pavement that the car stood on or hid, without the rim that blur reaches.
    on_ground = true_m == CameraView(frames.cameras[0].camera).ground_depth_cm / 100
    bared = ndimage.binary_erosion(on_ground & (true_m != with_car.depth_m(0)) & (true_m < 13))
    assert bared.sum() > 100
    np.testing.assert_allclose(frames.cameras[0].depth_m()[bared], true_m[bared], rtol=0.15)
    # The kerb that no camera saw is a blur, so any mix of the two colours passes; the car's red does not.
    asphalt, pavement = np.quantile(truth[bared], [0.1, 0.9], axis=0)
    mixes = KDTree(np.linspace(asphalt, pavement))
    before, after = (
        mixes.query(picture[bared])[0] for picture in (np.array(with_car.picture(0)), pixels(frames)[0])
    )
    assert np.median(before) > 100 and np.median(after) < 10 and np.quantile(after, 0.9) < 20


def test_its_lidar_lies_on_the_logged_surfaces(street, renderer):
    (found,), (true,) = render(renderer, others(street), ego_at(street)).lidars, logged(street, STEP).lidars
    strays_m, gaps_m = (
        KDTree(a.points[:, :3]).query(b.points[:, :3])[0] for a, b in ((true, found), (found, true))
    )
    for apart_m in (strays_m, gaps_m):
        assert np.median(apart_m) < 0.2 and np.quantile(apart_m, 0.9) < 0.6


def test_coverage_falls_with_distance_from_the_logged_path(street, renderer):
    nobody = others(street).take([])
    on_path, beside, behind_houses, far_off = (
        render(renderer, nobody, transform(ego_at(street), np.array([0.0, left_m, 0.0]))).coverage
        for left_m in (0.0, 2.0, 40.0, 300.0)
    )
    assert on_path.min() > 0.9 and beside.min() > 0.8
    assert behind_houses.max() < 0.5 and far_off.max() < 0.5


def test_the_file_round_trips(street, made, tmp_path):
    save_graph(Folder.at(tmp_path), FILE, made.graph, made.notes)
    loaded = load_reconstruction(tmp_path)
    assert (loaded.notes, loaded.digest) == (made.notes, made.digest)
    first, second = (
        render(SplatSceneRenderer(street, each.graph, SETTINGS.width), others(street), ego_at(street))
        for each in (made, loaded)
    )
    assert [(f.image, f.depth, f.instances) for f in first.cameras] == [
        (f.image, f.depth, f.instances) for f in second.cameras
    ]
    np.testing.assert_array_equal(first.lidars[0].points, second.lidars[0].points)


def test_a_viewer_would_draw_the_ply_as_the_first_keyframe(street, made, tmp_path):
    write_ply(Folder.at(tmp_path), made.graph)
    header, body = (tmp_path / PLY_FILE).read_bytes().split(b"end_header\n", 1)
    lines = header.decode().splitlines()
    names = [
        "x",
        "y",
        "z",
        "nx",
        "ny",
        "nz",
        "f_dc_0",
        "f_dc_1",
        "f_dc_2",
        *(f"f_rest_{i}" for i in range(9)),
    ]
    names += ["opacity", "scale_0", "scale_1", "scale_2", "rot_0", "rot_1", "rot_2", "rot_3"]
    values = np.frombuffer(body, "<f4").reshape(-1, len(names))
    assert lines[:3] == ["ply", "format binary_little_endian 1.0", f"element vertex {len(values)}"]
    assert lines[3:] == [f"property float {name}" for name in names]
    means, _, constant, linear, logits, log_scales, quaternions = np.hsplit(values, [3, 6, 9, 18, 19, 22])
    assert np.isfinite(values).all() and linear.any()
    np.testing.assert_allclose(np.linalg.norm(quaternions, axis=1), 1, atol=1e-5)

    # Colour as 3DGS defines it, seen from the front camera.
    camera, truth = street.sensors.rig.cameras[0], logged(street, 0).cameras[0].rgb()
    world_from_camera = street.sensors.files[0].world_from_ego @ camera.ego_from_camera
    world_from_camera[:3, 3] -= made.graph.origin
    x, y, z = (sight := means - world_from_camera[:3, 3]).T / np.linalg.norm(sight, axis=1)
    sheen = (linear.reshape(-1, 3, 3) * np.column_stack([-y, z, -x])[:, None]).sum(axis=2)
    colours = 0.5 + 0.28209479 * constant + 0.48860251 * sheen
    rows = np.column_stack([means, log_scales, quaternions, logits, colours, np.zeros((len(means), 2))])
    tensors = (torch.tensor(each, dtype=torch.float32) for each in (rows, np.linalg.inv(world_from_camera)))
    picture = rasterise(*tensors, lens_of(camera)).permute(1, 2, 0).numpy()
    solid = picture[..., 4] > 0.9
    assert solid.mean() > 0.5 and psnr(255 * picture[solid, :3], truth[solid]) > 23
