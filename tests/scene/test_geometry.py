import subprocess
import sys

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from label_audit import box

from hardmile.engine.scene.geometry import box_separation, invert, transform, wrap_angle
from hardmile.engine.scene.paths import make_path, pose_beside, project
from hardmile.engine.scene.polylines import Polylines

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(seeds)
def test_a_transform_and_its_inverse_cancel(rng):
    frame, poses = rng.normal(size=3) * [1e4, 1e4, 3], rng.normal(size=(4, 5, 3)) * [50, 50, 1]
    back = transform(invert(frame), transform(frame, poses))
    assert np.allclose(back[..., :2], poses[..., :2])
    assert np.allclose(wrap_angle(back[..., 2] - poses[..., 2]), 0)


@given(seeds)
def test_box_separation_agrees_with_shapely(rng):
    for _ in range(20):
        a, b = (tuple(rng.uniform([-4, -4, -4, 0.3, 0.3], [4, 4, 4, 7, 3])) for _ in range(2))
        separation = box_separation(a, b)
        assert (separation <= 0) == box(*a).intersects(box(*b))
        assert separation <= box(*a).distance(box(*b)) + 1e-9


@given(seeds)
def test_rings_cover_what_shapely_says(rng):
    angles = np.linspace(0, 2 * np.pi, 9)[:-1]
    unit = np.column_stack([np.cos(angles), np.sin(angles)])
    rings = [unit * rng.uniform(1, 5, (8, 1)) + rng.uniform(-5, 5, 2) for _ in range(3)]
    points = rng.uniform(-9, 9, (100, 2))
    expected = shapely.contains_xy(shapely.union_all([shapely.Polygon(ring) for ring in rings]), *points.T)
    assert (Polylines.of(rings).covers(points) == expected).all()


@given(seeds)
def test_projection_undoes_a_pose_beside_a_path(rng):
    angles = np.linspace(0, rng.uniform(0.5, 3), 200)
    path = make_path(rng.uniform(20, 90) * np.column_stack([np.sin(angles), 1 - np.cos(angles)]))
    s, left_m = rng.uniform(1, path[-1, 3] - 1), rng.uniform(-3, 3)
    assert project(path, *pose_beside(path, s, left_m)[:2]) == pytest.approx((s, left_m), abs=0.1)


def test_cached_code_is_rebuilt_when_an_imported_module_changes(tmp_path):
    package = tmp_path / "kernels"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(
        "from hardmile.engine.scene.compiled import kernel\nfrom .constant import VALUE\n"
        "@kernel\ndef value():\n    return VALUE\n"
    )
    script = "from kernels.caller import value; print(value(), len(value.stats.cache_hits))"

    def run(constant):
        (package / "constant.py").write_text(f"VALUE = {constant}")
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    assert [run(1), run(1), run(22)] == [["1", "0"], ["1", "1"], ["22", "0"]]
