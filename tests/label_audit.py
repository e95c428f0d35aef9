"""A slow second opinion on a sample, from its row alone, in shapely."""

import numpy as np
import shapely

from hardmile.engine.scoring import PdmScorer


def box(x, y, heading, length, width):
    cos, sin = np.cos(heading), np.sin(heading)
    corners = np.array([[length, width], [length, -width], [-length, -width], [-length, width]]) / 2
    return shapely.Polygon(corners @ [[cos, sin], [-sin, cos]] + [x, y])


def ego_box(x, y, heading):
    return box(x + 1.461 * np.cos(heading), y + 1.461 * np.sin(heading), heading, 5.176, 2.297)


def direction_at(line, point):
    line = shapely.LineString(line)
    s = line.project(point)
    (x0, y0), (x1, y1) = (line.interpolate(np.clip(s + d, 0, line.length)).coords[0] for d in (-0.01, 0.01))
    return np.arctan2(y1 - y0, x1 - x0)


def audit(sample):
    scene = sample.scoring_scene()
    scorer = PdmScorer(**scene)
    scores = scorer.score(np.array([sample.trajectory, sample.planner_trajectory]))
    assert (scores.nc[0], scores.dac[0], scores.ttc[0], scores.comfort[0]) == (1, 1, 1, 1)
    assert scores.pdms[0] >= 0.8
    assert np.abs(scores.pdms - [sample.trajectory_pdms, sample.planner_pdms]).max() < 1e-12

    states, road = scores.states[0], sample.map
    limit_mps, speeds = scene["speed_limit"], states[:, 3]
    assert (
        speeds.max() <= (limit_mps if speeds[0] <= limit_mps else speeds[0] + 0.3) and speeds[-1] <= limit_mps
    )
    assert np.abs(np.diff(np.unwrap(states[:, 2])) * 10 * states[1:, 3]).max() <= 4.0
    lanes = shapely.STRtree([shapely.Polygon(ring) for ring in road.outlines])
    for step, (x, y, heading) in enumerate(states[:, :3]):
        body = ego_box(x, y, heading)
        boxes = scene["boxes"][scene["valid"][:, step], step]
        for other in boxes[np.hypot(boxes[:, 0] - x, boxes[:, 1] - y) < 20]:
            assert not body.intersects(box(*other))
        for lane in scene["red_lanes"][scene["red"][:, step]]:
            assert lane not in sample.route.corridor or not body.intersects(lanes.geometries[lane])
        under = [lane for lane in lanes.query(body.centroid, "within") if road.for_vehicles[lane]]
        cosines = {
            lane: np.cos(direction_at(road.centerlines[lane], body.centroid) - heading) for lane in under
        }
        against = any(cos < -0.55 and not road.in_intersection[lane] for lane, cos in cosines.items())
        assert not against or max(cosines.values()) > 0.45 or sample.maneuver == "bypass"

    agents = sample.agents
    for agent in (agents.ids.index(name) for name in sample.edited_agents if name in agents.ids):
        for step in np.flatnonzero(agents.valid[agent])[15::5]:
            pose = agents.poses[agent, step]
            body = box(*pose, *agents.sizes_m[agent, :2])
            near = agents.valid[:, step] & (np.hypot(*(agents.poses[:, step, :2] - pose[:2]).T) < 20)
            for other in np.flatnonzero(near):
                theirs = box(*agents.poses[other, step], *agents.sizes_m[other, :2])
                assert other == agent or body.intersection(theirs).area < 1e-3
