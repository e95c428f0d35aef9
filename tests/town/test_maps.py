import itertools

import numpy as np
import pytest
import shapely
from town_checks import corners

from hardmile.engine.scene.conventions import EGO_LENGTH_M, EGO_WIDTH_M, keyed_rng
from hardmile.engine.scene.geometry import center_from_rear_axle, wrap_angle
from hardmile.engine.scene.lane_graph import LEFT, RIGHT, LaneGraph
from hardmile.engine.scene.paths import project
from hardmile.engine.scene.road_map import Light, Mark, Sign
from hardmile.engine.town.layouts import LAYOUTS


def draw(layout, seed):
    return layout(keyed_rng("maps", seed)).place(np.array([900.0, -400.0, seed]), left_hand=seed % 3 == 2)


@pytest.fixture(scope="module", params=LAYOUTS, ids=lambda layout: layout.__name__)
def towns(request):
    return [draw(request.param, seed) for seed in range(6)]


def test_lanes_join_without_gap_or_kink_and_can_be_steered(towns):
    for town in towns:
        paths = LaneGraph(town.map).paths
        for before, after in town.map.successor_links:
            assert np.hypot(*(paths[before][-1, :2] - paths[after][0, :2])) < 1e-6
            assert abs(wrap_angle(paths[before][-1, 2] - paths[after][0, 2])) < 0.2
        assert max(np.abs(np.diff(path[:, 2]) / np.diff(path[:, 3])).max() for path in paths) < 1 / 4.5


def test_the_ego_keeps_its_corners_on_the_road_along_every_lane(towns):
    for town in towns:
        poses = np.vstack(list(itertools.compress(LaneGraph(town.map).paths, town.map.for_vehicles)))[:, :3]
        for centers in (poses, center_from_rear_axle(poses)):
            assert town.map.on_road(corners(centers, EGO_LENGTH_M, EGO_WIDTH_M)).all()


def test_lanes_end_only_at_the_edge_of_the_map(towns):
    for town in towns:
        graph = LaneGraph(town.map)
        middle = town.map.centerlines[town.approaches[0]][-1]
        for lane in np.flatnonzero(town.map.for_vehicles):
            if not graph.successors[lane]:
                assert np.hypot(*(graph.paths[lane][-1, :2] - middle)) > 100


def test_neighbours_are_mutual_and_on_the_side_that_they_claim(towns):
    for town in towns:
        paths = LaneGraph(town.map).paths
        for lane, path in enumerate(paths):
            assert project(path, *town.map.left_boundaries[lane][1])[1] > 0.8
            assert project(path, *town.map.right_boundaries[lane][1])[1] < -0.8
            other = town.map.neighbors[lane, LEFT]
            if other >= 0:
                assert town.map.neighbors[other, RIGHT] == lane
                assert town.map.marks[other, RIGHT] == town.map.marks[lane, LEFT]
                assert 2.0 < project(path, *paths[other][len(paths[other]) // 2, :2])[1] < 4.2
        assert (town.map.marks != Mark.UNKNOWN).all()


def test_areas_are_simple_and_junctions_hold_their_connectors(towns):
    for town in towns:
        road_map = town.map
        assert all(shapely.Polygon(ring).is_valid for ring in [*road_map.drivable, *road_map.intersections])
        for lane, line in enumerate(road_map.centerlines):
            assert road_map.intersections.covers(line[[len(line) // 2]])[0] == road_map.in_intersection[lane]


def test_parking_is_on_the_road_and_clear_of_passing_traffic(towns):
    for town in towns:
        spots = corners(town.parking_spots, 4.8, 2.0)
        assert town.map.on_road(spots).all()
        assert not town.map.outlines.covers(spots).any()
        assert not town.map.on_road(town.pavement_spots).any()


def test_lights_keep_crossing_streams_apart_with_yellow_and_all_red():
    signalled = [draw(layout, seed) for layout in (LAYOUTS[0], LAYOUTS[6]) for seed in range(4)]
    for town in signalled:
        lights, paths = town.lights(1500), LaneGraph(town.map).paths
        assert len(lights.lanes)
        for states in lights.states:
            changes = {pair for pair in itertools.pairwise(states.tolist()) if pair[0] != pair[1]}
            assert changes == {
                (Light.GREEN, Light.YELLOW),
                (Light.YELLOW, Light.RED),
                (Light.RED, Light.GREEN),
            }
        for (a, first), (b, second) in itertools.permutations(
            zip(lights.lanes, lights.states, strict=True), 2
        ):
            from_the_side = abs(np.sin(paths[a][0, 2] - paths[b][0, 2])) > 0.5
            if from_the_side and shapely.LineString(paths[a][:, :2]).intersects(
                shapely.LineString(paths[b][:, :2])
            ):
                for delay in (0, 19):
                    assert ((first[: 1500 - delay] == Light.RED) | (second[delay:] == Light.RED)).all()


def test_the_layouts_have_every_feature():
    towns = [draw(layout, seed) for layout in LAYOUTS for seed in range(6)]
    turns = np.concatenate([np.abs(LaneGraph(town.map).turns_rad) for town in towns])
    assert (turns > 3.0).any()
    assert {sign for town in towns for sign in town.map.signs} == set(Sign)
    assert {mark for town in towns for mark in town.map.marks.ravel()} == set(Mark) - {Mark.UNKNOWN}
    assert not all(town.map.for_vehicles.all() for town in towns)
    assert len({limit for town in towns for limit in town.map.speed_limits_mps}) >= 5
