"""A very small world model with no weight at zero, and a request for it."""

import numpy as np
import torch
from stand_in_world import die, first_time

from hardmile.actors.world_stages import open_on_rank
from hardmile.engine.rendering import resized_camera, standard_rig
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.world_model.codec import Codec, CodecShape
from hardmile.engine.world_model.controls import Controls, Cue
from hardmile.engine.world_model.conventions import Conventions
from hardmile.engine.world_model.model import WorldModel
from hardmile.engine.world_model.network import Architecture, WorldTransformer
from hardmile.engine.world_model.script import Script


def random_world():
    torch.manual_seed(0)
    shape = Architecture(heads=2, head_width=32, layers=2, ffn_width=64, text_width=8, time_width=16)
    network = WorldTransformer(shape)
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    conventions = Conventions(16, 48, frames=3, frame_steps=5, steps=2, guidance=2.0)
    codec = Codec(CodecShape(8, (1, 1, 1, 1), 1))
    for name, weight in codec.vae.decoder.named_parameters():
        if name.endswith("bias"):  # or they drown the latents, and every picture is the same
            weight.data.zero_()
    return WorldModel(network, codec, conventions)


def random_controls(height=16, width=48):
    rng, shape = np.random.default_rng(0), (2, 3, height, width)
    cameras = tuple(resized_camera(camera, width, height) for camera in standard_rig().cameras[:2])
    nobody = Tracks(
        (), np.empty(0), np.empty((0, 3)), *(np.empty((0, 3, n)) for n in (3, 2)), np.empty((0, 3))
    )
    script = Script(cameras, np.arange(3)[:, None] * [2.0, 0.3, 0.1], nobody)
    layout, pasted, logged = rng.integers(0, 256, (3, *shape, 3), np.uint8)
    left = np.broadcast_to(np.arange(width) < 12, shape).copy()
    return Controls(script, None, layout, Cue(pasted, left), logged[:, 0], left[:, 0])


def open_to_die_once(mark, weights, digest, seat):
    """The second rank is killed in the middle of its first forward pass."""
    model = open_on_rank(weights, digest, seat)
    if seat.index:
        model.network.blocks[1].register_forward_pre_hook(lambda *_: die() if first_time(mark) else None)
    return model
