"""Draws a logged moment beside its re-rendering and three changes. docs/images/splatting.jpg is one.

python examples/draw_splats.py runs/demo/town runs/demo/reconstructions town-0-0001 30 picture.jpg
"""

import argparse
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from hardmile.engine.logs import find_logs, read_sensor_frames
from hardmile.engine.scene.geometry import rear_axle_from_center, transform
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category, Tracks
from hardmile.engine.splatting import SplatSceneRenderer, folder_name, load_reconstruction

CAMERAS = ("CAM_FRONT_LEFT", "CAM_FRONT", "CAM_FRONT_RIGHT")


def with_newcomer(agents: Tracks, category: Category, pose: np.ndarray) -> Tracks:
    new = Tracks(
        (f"new {category.name}",),
        np.array([category], np.uint8),
        np.array([TYPICAL_SIZE_M[category]]),
        pose[None, None],
        np.zeros((1, 1, 2)),
        np.ones((1, 1), bool),
    )
    arrays = {key: np.concatenate([old, vars(new)[key]]) for key, old in vars(agents).items() if key != "ids"}
    return replace(agents, ids=agents.ids + new.ids, **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("logs", str), ("reconstructions", str), ("scene", str), ("step", int), ("out", str)):
        parser.add_argument(name, type=kind)
    given = parser.parse_args()
    scene = find_logs(given.logs, scenes=[given.scene]).entries[0].load(for_planning=False)
    graph = load_reconstruction(f"{given.reconstructions}/{folder_name(scene.id)}").graph
    renderer = SplatSceneRenderer(scene, graph)
    ego = rear_axle_from_center(scene.tracks.poses[scene.ego, given.step])
    agents = scene.tracks.during(given.step, 1).take([a for a in range(len(scene.tracks)) if a != scene.ego])
    more = with_newcomer(agents, Category.VEHICLE, transform(ego, np.array([13.0, 0.0, 0.0])))
    more = with_newcomer(more, Category.PEDESTRIAN, transform(ego, np.array([9.0, 2.2, -1.5])))
    changes = {
        "re-rendered": (agents, ego),
        "2 m to the left": (agents, transform(ego, np.array([0.0, 2.0, 0.0]))),
        "vehicles removed": (agents.take(np.flatnonzero(agents.categories != Category.VEHICLE)), ego),
        "agents inserted": (more, ego),
    }
    rows = {"the log": read_sensor_frames(scene, [given.step], given.step, CAMERAS)}
    rows |= {
        title: renderer.render(shown, Lights(), pose[None], [0.0]) for title, (shown, pose) in changes.items()
    }

    sheet = Image.new("RGB", (400 * len(CAMERAS), 225 * len(rows)))
    for row, (title, frames) in enumerate(rows.items()):
        pictures = {frame.camera.name: Image.fromarray(frame.rgb()) for frame in frames.cameras}
        for column, name in enumerate(CAMERAS):
            sheet.paste(pictures[name].resize((400, 225)), (400 * column, 225 * row))
        ImageDraw.Draw(sheet).text(
            (8, 225 * row + 200), title, font_size=16, stroke_width=2, stroke_fill="black"
        )
    sheet.save(given.out, quality=80)


if __name__ == "__main__":
    main()
