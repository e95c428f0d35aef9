"""Levelling and stereo against the town's true poses and depths."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from hardmile.engine.logs.sensor_frames import read_sweep
from hardmile.engine.splatting import Settings, stereo
from hardmile.engine.splatting.capture import lens_of, read_capture
from hardmile.engine.splatting.frames import moved
from hardmile.engine.splatting.levelling import level
from hardmile.engine.town.sensors import Moment, Studio

STEP = 15


def test_levelling_recovers_a_planted_drift(street):
    (lidar,) = street.sensors.rig.lidars
    files = [file for file in street.sensors.files if file.sensor == lidar.name]
    clouds = [moved(lidar.ego_from_lidar, read_sweep(file.path, lidar)) for file in files]
    times_s, true = [file.time_s for file in files], np.array([file.world_from_ego for file in files])
    logged, tilts = true.copy(), np.random.default_rng(0).normal(0, 0.004, (len(files), 3)) * (1, 1, 0)
    logged[:, 2, 3] -= 0.25 * np.arange(len(files))  # as a 5% hill that is logged as flat
    logged[:, :3, :3] = Rotation.from_rotvec(tilts).as_matrix() @ true[:, :3, :3]

    def errors(poses):
        """Of each motion between two sweeps, since no sweep says where the whole drive lies."""
        wrong = np.linalg.solve(np.linalg.solve(true[:-1], true[1:]), np.linalg.solve(poses[:-1], poses[1:]))
        return np.linalg.norm(wrong[:, :3, 3], axis=1), Rotation.from_matrix(wrong[:, :3, :3]).magnitude()

    levelling = level(times_s, list(logged), clouds)
    before_m, before_rad = errors(logged)
    after_m, after_rad = errors(np.array(list(map(levelling.pose, logged, times_s))))
    assert before_m.min() > 0.2 and after_m.max() < 0.01
    assert after_rad.mean() < before_rad.mean() / 8


def test_levelling_leaves_poses_alone_when_sweeps_are_empty():
    poses = [np.eye(4), np.eye(4) + np.eye(4, k=3)]
    levelling = level([0.0, 0.5], poses, [np.empty((0, 4))] * 2)
    np.testing.assert_array_equal(levelling.pose(poses[1], 0.5), poses[1])


@pytest.fixture(scope="module")
def pictures(street):
    """Every view, its neighbours and its true depth; and which views are of one keyframe."""
    capture, _ = read_capture(street, Settings(width=128, lidar=False))
    studio, sharp = Studio(street, 128), Studio(street, 128 * stereo.SHRINK)
    moments = {step: (Moment(studio, step), Moment(sharp, step)) for step in capture.steps}
    views, truths = [], []
    for shot in capture.shots:
        small, large = moments[shot.step]
        image = torch.from_numpy(np.array(large.picture(shot.camera))).permute(2, 0, 1)
        lens = lens_of(sharp.rig.cameras[shot.camera])
        views.append(stereo.view_of(image, lens, capture.world_from_camera(shot)))
        truths.append(torch.tensor(small.depth_m(shot.camera), dtype=torch.float32))
    middle = [index for index, shot in enumerate(capture.shots) if shot.step == STEP]
    return views, stereo.neighbours_of(views), truths, middle


def test_stereo_finds_true_depths_and_the_filter_drops_its_mistakes(pictures):
    views, neighbours, truths, middle = pictures
    raw = {
        index: stereo.sweep_planes(views[index], [views[n] for n in neighbours[index]], rows=36)
        for index in set(middle).union(*(neighbours[index] for index in middle))
    }
    kept = [stereo.consistent(views[i], raw[i], [(views[n], raw[n]) for n in neighbours[i]]) for i in middle]
    truth = torch.stack([truths[index] for index in middle])

    def errors(depths):
        """Relative, on what is not sky."""
        found = torch.stack(depths)
        return ((found - truth).abs() / found)[(found > 0) & (truth > 0)]

    before, after = errors([raw[index] for index in middle]), errors(kept)
    assert len(after) > 3_000 and after.median() < 0.04
    assert (after > 0.2).float().mean() < 0.65 * (before > 0.2).float().mean()


def test_the_filter_needs_two_other_views_to_agree(pictures):
    views, neighbours, truths, (front, *_) = pictures
    others = [(views[n], truths[n]) for n in neighbours[front]]

    def share_kept(depth, others):
        return (stereo.consistent(views[front], depth, others) > 0).sum() / (depth > 0).sum()

    assert share_kept(truths[front], others) > 0.7
    assert share_kept(0.8 * truths[front], others) < 0.1
    assert share_kept(truths[front], others[:1]) == 0
