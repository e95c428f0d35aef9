"""Rolls out paper_variants.yaml and draws it: python examples/draw_variants.py [traffic] [--out FILE]."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hardmile.engine.editing.diagnosis import Diagnosis, Failure
from hardmile.engine.editing.edit_file import read_edit_file
from hardmile.engine.editing.surroundings import Surroundings
from hardmile.engine.editing.unit import Edit, Seed
from hardmile.engine.editing.windows import Window
from hardmile.engine.scene.constraints import RolloutRequest
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S
from hardmile.engine.scene.geometry import invert, transform
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.town import make_town_scene
from hardmile.pipelines.models import TRAFFIC, built_in

STEPS = HISTORY_STEPS + 110
TIMES_S = (0.5, 2.5, 4.5, 6.5, 8.5)
VIEW_M = (50.0, 25.0)
PIXELS_A_METRE = 10  # drawn at this scale, and halved to smooth the edges
TITLE_PIXELS = 44
EGO, OTHER, REST, ROAD, PAINT, INK = "#1f6fd6", "#e8590c", "#8d939b", "#dfe2e6", "#ffffff", "#22262b"


@dataclass(frozen=True)
class Variant:
    scene: Scene
    edit: Edit
    tracks: Tracks  # from 1.5 s before the present
    ego: int
    other: int


def roll_out(traffic: TrafficModel, seed: int = 0) -> dict[str, Variant]:
    variants = {}
    for template in read_edit_file(str(Path(__file__).with_name("paper_variants.yaml"))).templates:
        assert template.scene and template.ego and template.step
        scene = make_town_scene(*map(int, template.scene.split("-")[1:]))
        window = Window(scene.tracks.ids.index(template.ego), template.step)
        around = Surroundings(scene, Seed(window, Diagnosis(Failure.NONE, "")))
        edit = template.draw(around, np.random.default_rng(seed))
        assert isinstance(edit, Edit), edit
        rollout = traffic.start(scene, [RolloutRequest(window.ego, window.step, edit.constraints, seed)])
        rollout.step(STEPS)
        tracks = rollout.tracks(0)
        other = next(agent for agent in edit.agents if agent != template.ego)
        variants[edit.name] = Variant(scene, edit, tracks, window.ego, tracks.ids.index(other))
    return variants


def frame(variant: Variant, step: int) -> Image.Image:
    """The two vehicles with their trails, seen from above, with the ego's heading at 0 s to the right."""
    tracks, road, pair = variant.tracks, variant.scene.map, [variant.ego, variant.other]
    if variant.edit.name.startswith("left_turn"):  # a fixed view of the place where their ways cross
        ego_way, other_way = (tracks.poses[agent, tracks.valid[agent], :2] for agent in pair)
        middle = ego_way[np.linalg.norm(ego_way[:, None] - other_way, axis=2).min(axis=1).argmin()]
    else:
        middle = tracks.poses[pair, step, :2].mean(axis=0)
    view_from_world = invert(np.array([*middle, tracks.poses[variant.ego, HISTORY_STEPS, 2]]))
    image = Image.new("RGB", [round(PIXELS_A_METRE * side) for side in VIEW_M], "#f6f7f8")
    draw = ImageDraw.Draw(image)

    def pixels(points: np.ndarray) -> list[float]:
        local = transform(view_from_world, points[:, :2]) * (1, -1) + np.array(VIEW_M) / 2
        return (PIXELS_A_METRE * local).ravel().tolist()

    for ring in (*road.drivable, *road.intersections):
        draw.polygon(pixels(ring), ROAD)
    for lane in np.flatnonzero(~road.in_intersection):
        for line in (road.left_boundaries[lane], road.right_boundaries[lane]):
            draw.line(pixels(line), PAINT, 2)
    colours = {variant.ego: EGO, variant.other: OTHER}
    for agent, colour in colours.items():
        draw.line(pixels(tracks.poses[agent, : step + 1]), colour, 3)
    for agent in np.flatnonzero(tracks.valid[:, step]).tolist():
        outline = np.array([(0.3, 0.5), (0.5, 0), (0.3, -0.5), (-0.5, -0.5), (-0.5, 0.5)])
        body = transform(tracks.poses[agent, step], outline * tracks.sizes_m[agent, :2])
        draw.polygon(pixels(body), colours.get(agent, REST))
    font = ImageFont.load_default(22)
    draw.text((10, 6), f"{(step - HISTORY_STEPS) * STEP_S:g} s", INK, font)
    for place, (agent, colour) in enumerate(colours.items()):
        speed = f"{tracks.speeds(agent)[step]:.0f} m/s"
        draw.text((image.width - 100 + 90 * place, 6), speed, colour, font, "ra")
    return image


def figure(variants: dict[str, Variant]) -> Image.Image:
    width, height = (round(PIXELS_A_METRE * side) + 8 for side in VIEW_M)
    sheet = Image.new("RGB", (width * len(TIMES_S), (height + TITLE_PIXELS) * len(variants)), "white")
    for row, (name, variant) in enumerate(variants.items()):
        top = row * (height + TITLE_PIXELS)
        ImageDraw.Draw(sheet).text((4, top + 6), name, INK, ImageFont.load_default(28))
        for column, time_s in enumerate(TIMES_S):
            step = HISTORY_STEPS + round(time_s / STEP_S)
            sheet.paste(frame(variant, step), (column * width + 4, top + TITLE_PIXELS))
    return sheet.reduce(2).quantize(96, Image.Quantize.FASTOCTREE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traffic", nargs="?", default="behavior_flow", choices=TRAFFIC)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="paper_variants.png")
    options = parser.parse_args()
    traffic = built_in("traffic model", options.traffic, TRAFFIC)()
    figure(roll_out(traffic, options.seed)).save(options.out, optimize=True)
    print(f"Wrote {options.out}; the ego is blue.")


if __name__ == "__main__":
    main()
