"""What the road model adds away from the logged path, in the town, where the true pictures are known."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from hardmile.engine.rendering.views import CameraView
from hardmile.engine.scene.geometry import rear_axle_from_center, transform
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category
from hardmile.engine.splatting import Settings, SplatSceneRenderer, reconstruct_scene
from hardmile.engine.town import make_town_scene, photographed
from hardmile.engine.town.sensors import Moment, Studio

WIDTH, STEPS, NEAR_M = 200, (10, 20, 30, 40), 20.0


def ground_quality(scene: Scene, renderer: SplatSceneRenderer, left_m: float, vehicles: bool) -> str:
    """Over the pixels that truly show near ground."""
    kept = (np.arange(len(scene.tracks)) != scene.ego) & (
        vehicles | (scene.tracks.categories != Category.VEHICLE)
    )
    agents, studio, colours, depths = scene.tracks.take(np.flatnonzero(kept)), Studio(scene, WIDTH), [], []
    studio = studio.restaged(agents, studio.rig.cameras, {})
    for step in STEPS:
        ego = transform(rear_axle_from_center(scene.tracks.poses[scene.ego, step]), np.array([0, left_m, 0]))
        truth, frames = (
            Moment(studio, step, ego),
            renderer.render(agents.during(step, 1), Lights(), ego[None], [0.0]),
        )
        for view, frame in enumerate(frames.cameras):
            true_m = truth.depth_m(view)
            ground = (
                (true_m == CameraView(frame.camera).ground_depth_cm / 100) & (true_m > 0) & (true_m < NEAR_M)
            )
            colours.append((frame.rgb() - np.array(truth.picture(view), float))[ground])
            depths.append(np.abs(frame.depth_m() - true_m)[ground])
    psnr = 10 * np.log10(255**2 / np.square(np.concatenate(colours)).mean())
    return f"{psnr:.1f} dB, {np.concatenate(depths).mean():.2f} m"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        whole = make_town_scene(0, 1)
        scene = photographed(replace(whole, tracks=whole.tracks.during(0, 61)), Path(folder), WIDTH)
        for road in (True, False):
            graph = reconstruct_scene(scene, f"{folder}/{road}", Settings(WIDTH, 20, road=road)).graph
            renderer = SplatSceneRenderer(scene, graph, WIDTH)
            for name, view in {
                "as logged": (0, True),
                "2 m left": (2, True),
                "no vehicles": (0, False),
            }.items():
                print(f"road={road} {name}: {ground_quality(scene, renderer, *view)}")


if __name__ == "__main__":
    main()
