"""The searches that take short cuts, against searches that take none."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from traffic_scenes import crossroads

from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import pose_beside, project
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.traffic.right_of_way import shared_stretch
from hardmile.engine.traffic.routes import ARC, GATE_M, IN_JUNCTION, LANE, RouteTable, locate
from hardmile.engine.traffic.state import blank_agents

LANES = LaneGraph(crossroads())
ways = st.sampled_from(np.flatnonzero(LANES.map.in_intersection).tolist())


def routes_through(*junction_lanes):
    table, agents = RouteTable(LANES, Lights()), blank_agents(len(junction_lanes))
    for agent, lane in zip(agents, junction_lanes, strict=True):
        chain = LANES.extend_back(LANES.extend([lane], 1), 1)
        agent["route_first"], agent["route_stop"] = table.add(LANES.chain_path(chain), chain)
    agents["length_m"], agents["width_m"], agents["arc_m"] = 4.5, 2.0, 85.0
    return agents, table.points, [table.points[a["route_first"] : a["route_stop"]] for a in agents]


@given(lane=ways, arc_m=st.floats(60, 160), left_m=st.floats(-4, 4), error_m=st.floats(-20, 20))
def test_locating_from_a_guess_equals_a_full_search(lane, arc_m, left_m, error_m):
    _, _, (route,) = routes_through(lane)
    x, y, _ = pose_beside(route, arc_m, left_m)
    assert locate(route, x, y, arc_m + error_m)[:2] == pytest.approx(project(route, x, y), abs=1e-6)


@given(lane=ways)
def test_a_route_knows_its_lanes_and_stop_line(lane):
    _, _, (route,) = routes_through(lane)
    on_lane = (
        shapely.distance(shapely.LineString(LANES.paths[lane][:, :2]), shapely.points(route[:, :2])) < 0.2
    )
    assert route[0, GATE_M] == pytest.approx(LANES.lengths_m[LANES.predecessors[lane][0]], abs=0.1)
    marked_m = route[route[:, IN_JUNCTION] > 0, ARC]
    assert route[0, GATE_M] - marked_m[0] == pytest.approx(0.5, abs=0.5)
    assert route[0, GATE_M] + LANES.lengths_m[lane] - marked_m[-1] == pytest.approx(1.5, abs=0.6)
    assert (route[on_lane, LANE][1:-2] == lane).all()


def test_a_body_that_stops_short_of_the_shared_stretch_is_clear_of_the_others_way():
    junction = np.flatnonzero(LANES.map.in_intersection).tolist()
    for mine, its in ((a, b) for a in junction[:3] for b in junction[3:]):
        agents, points, (my_route, its_route) = routes_through(mine, its)
        swept = shapely.LineString(its_route[83:150, :2]).buffer(1.0)
        fronts_m = np.arange(87.25, 145, 0.25)
        bumpers = [shapely.LineString([pose_beside(my_route, s, d)[:2] for d in (-1, 1)]) for s in fronts_m]
        touching_m = fronts_m[shapely.intersects(swept, bumpers)] - 87.25
        enter_m = shared_stretch(agents[0], agents[1], points, 60.0, 60.0)[0]
        if len(touching_m):
            assert touching_m[0] - 4.0 < enter_m <= touching_m[0]
        else:
            assert enter_m == np.inf
