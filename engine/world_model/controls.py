"""A script as the pictures that steer the model: its layout, its identity cue and its first frame."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from hardmile.engine.rendering import LayoutSceneRenderer, resized_camera
from hardmile.engine.rendering.palette import COLOURS, Paint
from hardmile.engine.rendering.views import CameraView

from .script import Script

GREY = 128
_SAMPLES = 2  # along each side of a layout's pixel, so that it places a box to a fraction of one
_HOLE_MARGIN = 0.015  # of the picture's width, for the shadow
_COLOURS = {True: COLOURS, False: np.where(np.arange(len(COLOURS))[:, None] == Paint.GROUND, 0, COLOURS)}


@dataclass(frozen=True, eq=False)
class Layout:
    pictures: np.ndarray  # (V, F, H, W, 3) uint8
    agents: np.ndarray  # (V, F, H, W) the index of the nearest box; -1 where there is none
    depth_cm: np.ndarray  # (V, F, H, W) of the boxes and the ground


@dataclass(frozen=True, eq=False)
class Cue:
    """Reference images, pasted over their agents' rectangles."""

    pictures: np.ndarray  # (V, F, H, W, 3) uint8
    mask: np.ndarray  # (V, F, H, W) bool


@dataclass(frozen=True, eq=False)
class Controls:
    """All that decides a video, but for the noise. Each control can be left out."""

    script: Script
    prompt: str | None = None  # None is the model's own
    layout: np.ndarray | None = None  # (V, F, H, W, 3) uint8
    cue: Cue | None = None
    anchor: np.ndarray | None = None  # (V, H, W, 3) uint8: the first frame
    hole: np.ndarray | None = None  # (V, H, W) bool: what of it is to be painted anew
    local_action: bool = True
    global_action: bool = True


def draw_layout(
    stage: LayoutSceneRenderer, script: Script, with_map: bool = True, colours: np.ndarray | None = None
) -> Layout:
    """Through the script's own ego path, so a changed action is projected anew."""
    views, _, height, width = script.shape
    pictures = np.empty((*script.shape, 3), np.uint8)
    agents, depth_cm = np.empty(script.shape, np.int16), np.empty(script.shape, np.uint16)
    lenses: list[CameraView] = []
    for frame, (layers, matrix, solids) in enumerate(
        stage.arranged(script.agents, script.lights, script.world_from_ego)
    ):
        if not lenses or script.logged_mounts is not None:
            cameras = (script.camera(view, frame) for view in range(views))
            lenses = [CameraView(resized_camera(c, _SAMPLES * width, _SAMPLES * height)) for c in cameras]
        for view, lens in enumerate(lenses):
            paints, depths, instances = lens.cast(layers if with_map else (), matrix, solids)
            image = Image.fromarray(paints)
            image.putpalette((_COLOURS[with_map] if colours is None else colours).tobytes())
            pictures[view, frame] = np.asarray(image.convert("RGB").reduce(_SAMPLES))
            agents[view, frame] = instances[::_SAMPLES, ::_SAMPLES].astype(np.int16) - 1
            depth_cm[view, frame] = depths[::_SAMPLES, ::_SAMPLES]
    return Layout(pictures, agents, depth_cm)


def paste_references(
    script: Script, layout: Layout, references: Mapping[int, np.ndarray], backdrop: np.ndarray | int = GREY
) -> Cue:
    """`references` maps an agent's index to a picture (h, w, 3) of it. Others' pixels are left alone."""
    cue = Cue(np.full((*script.shape, 3), backdrop, np.uint8), np.zeros(script.shape, bool))
    for agent, reference in references.items():
        image, rectangles = Image.fromarray(reference), script.rectangles(agent)
        for view, frame in np.argwhere(rectangles.any(axis=2)):
            left, top, right, bottom = rectangles[view, frame]
            where = np.s_[view, frame, top:bottom, left:right]
            if (own := layout.agents[where] == agent).any():
                free = own | (layout.agents[where] < 0)
                stretched = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
                cue.pictures[where][free], cue.mask[where][free] = np.asarray(stretched)[free], True
    return cue


def hole_over(script: Script, agents: Iterable[int]) -> np.ndarray:
    """(V, H, W): where those agents are in the first frame."""
    first = script.take(np.arange(1))
    views, _, height, width = first.shape
    hole, margin = np.zeros((views, height, width), bool), round(_HOLE_MARGIN * width)
    for agent in agents:
        for view, (left, top, right, bottom) in enumerate(first.rectangles(agent)[:, 0]):
            if right:
                hole[view, max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin] = (
                    True
                )
    return hole
