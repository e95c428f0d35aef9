"""Plain geometry for judging the town, independent of the code that makes it."""

import numpy as np
import shapely

from hardmile.engine.scene.geometry import invert, shift_forward, transform
from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.tracks import Category


def corners(poses, length_m, width_m):
    """(4 N, 2) for box centres (N, 3)."""
    ahead = np.column_stack([np.cos(poses[:, 2]), np.sin(poses[:, 2])])
    left = ahead[:, ::-1] * [-1, 1]
    signs = ((1, 1), (1, -1), (-1, -1), (-1, 1))
    each = [poses[:, :2] + a * length_m / 2 * ahead + b * width_m / 2 * left for a, b in signs]
    return np.stack(each, axis=1).reshape(-1, 2)


def footprints(tracks):
    """(A, T) polygons; None where a track is absent."""
    shapes = np.full(tracks.valid.shape, None, object)
    for agent, (length_m, width_m, _) in enumerate(tracks.sizes_m):
        poses = tracks.poses[agent, tracks.valid[agent]]
        shapes[agent, tracks.valid[agent]] = shapely.polygons(
            corners(poses, length_m, width_m).reshape(-1, 4, 2)
        )
    return shapes


def overlaps(scene, walkers_too=False):
    """The first step at which each pair touches. By default, pedestrians may brush past each other."""
    tracks, shapes, found = scene.tracks, footprints(scene.tracks), {}
    for step in range(0, tracks.steps, 2):
        for a, b in shapely.STRtree(shapes[:, step]).query(shapes[:, step], "intersects").T:
            if a < b and (walkers_too or not (tracks.categories[[a, b]] == Category.PEDESTRIAN).all()):
                found.setdefault((tracks.ids[a], tracks.ids[b]), step)
    return found


def off_road(scene):
    tracks = scene.tracks
    return [
        tracks.ids[agent]
        for agent in np.flatnonzero(tracks.categories != Category.PEDESTRIAN)
        if not scene.map.on_road(
            corners(tracks.poses[agent, tracks.valid[agent]], *tracks.sizes_m[agent, :2])
        ).all()
    ]


def line_crossings(scene, lanes):
    """Agent, step and the given lane, each time that a vehicle's front enters one that it then follows."""
    tracks = scene.tracks
    for agent in np.flatnonzero(tracks.categories != Category.PEDESTRIAN):
        steps = np.flatnonzero(tracks.valid[agent])
        fronts = shift_forward(tracks.poses[agent, steps], tracks.sizes_m[agent, 0] / 2)
        for lane in lanes:
            ahead_m, aside_m, _ = transform(invert(scene.lanes.paths[lane][0, :3]), fronts).T
            for k in np.flatnonzero((ahead_m[:-1] <= 0) & (ahead_m[1:] > 0) & (abs(aside_m[1:]) < 1.5)):
                end = scene.lanes.paths[lane][-1, :2]
                if np.hypot(*(tracks.poses[agent, steps[k:], :2] - end).T).min() < 1.3:
                    yield agent, steps[k + 1], lane


def red_lights_run(scene):
    states = dict(zip(scene.lights.lanes.tolist(), scene.lights.states, strict=True))
    crossings = line_crossings(scene, states)
    return [(scene.tracks.ids[a], step) for a, step, lane in crossings if states[lane][step] == Light.RED]
