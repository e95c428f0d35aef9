"""Times `wan-1.3b` on a GPU beside diffusers' own Wan pipeline. See docs/world-model.md.

Both have random weights in bfloat16, a VAE at a temporal stride of 1, one view, guidance, and a prompt that
is already encoded. Ours also encodes a layout, an identity cue and a first frame, and runs its branches.
With fewer `--steps` than 50, the denoising time is scaled up to 50 from those.
"""

import argparse
import gc
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import diffusers
import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, WanPipeline, WanTransformer3DModel

from hardmile.engine.rendering import resized_camera, standard_rig
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.world_model.codec import Codec
from hardmile.engine.world_model.controls import Controls, Cue
from hardmile.engine.world_model.conventions import HASHED, Sampling
from hardmile.engine.world_model.model import WorldModel
from hardmile.engine.world_model.network import WorldTransformer
from hardmile.engine.world_model.presets import PRESETS, Preset
from hardmile.engine.world_model.script import Script

STEPS = 50
DEVICE = torch.device("cuda")


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    torch.accelerator.synchronize()
    started, result = time.perf_counter(), work()
    torch.accelerator.synchronize()
    return time.perf_counter() - started, result


def stock(preset: Preset, shape: tuple[int, int, int], steps: int) -> float:
    frames, height, width = shape
    with DEVICE:
        network, vae = WanTransformer3DModel(**preset.architecture.wan()), Codec(preset.codec).vae
    for name, parameter in network.named_parameters():  # as from_pretrained does
        if not any(part in name for part in network._keep_in_fp32_modules):
            parameter.data = parameter.data.bfloat16()
    for parameter in vae.parameters():
        parameter.data = parameter.data.bfloat16().contiguous()
    pipeline = WanPipeline(None, None, vae, FlowMatchEulerDiscreteScheduler(shift=5.0), network)
    pipeline.set_progress_bar_config(disable=True)
    text = torch.randn(1, 512, preset.architecture.text_width, dtype=torch.bfloat16, device=DEVICE)

    def denoise(count: int) -> torch.Tensor:
        return pipeline(
            prompt_embeds=text,
            negative_prompt_embeds=-text,
            height=height,
            width=width,
            num_frames=frames - 1,  # at a stride of 1 it adds one
            num_inference_steps=count,
            output_type="latent",
        ).frames

    vae.decode(denoise(1)[:, :, :3].bfloat16())
    denoising_s, latents = timed(lambda: denoise(steps))
    assert latents.shape[2] == frames
    return denoising_s * STEPS / steps + timed(lambda: vae.decode(latents.bfloat16()))[0]


def ours(preset: Preset, shape: tuple[int, int, int], steps: int) -> tuple[float, float]:
    """Without caching, and with it."""
    conventions = replace(preset.conventions, text_encoder=HASHED)
    with DEVICE:
        model = WorldModel(
            WorldTransformer(preset.architecture), Codec(preset.codec), conventions
        ).accelerated()
    text = torch.randn(2, 512, preset.architecture.text_width, device=DEVICE)
    model.prompts = lambda *prompts: text[: len(prompts)]
    controls, passes = blank_controls(*shape), []
    model.network.register_forward_hook(lambda *_: passes.append(1))
    with model.computing():
        model.codec.decode(model.denoise(model.encode(controls), 0, Sampling(1))[0, :, :, :8])
        encoding_s, encoded = timed(lambda: model.encode(controls))
        denoising_s, latents = timed(lambda: model.denoise(encoded, 0, Sampling(steps)))
        codec_s = encoding_s + timed(lambda: model.codec.decode(latents[0]))[0]
        if steps == STEPS:
            cached_s = timed(lambda: model.denoise(encoded, 0, Sampling(steps, caching=True)))[0]
        else:  # counts the passes of a whole cached run on a small clip
            passes.clear()
            with torch.compiler.set_stance("force_eager"):
                model.denoise(model.encode(blank_controls(1, 32, 32)), 0, Sampling(STEPS, caching=True))
            cached_s = denoising_s * len(passes) / (2 * steps)
    return codec_s + denoising_s * STEPS / steps, codec_s + cached_s


def blank_controls(frames: int, height: int, width: int) -> Controls:
    nobody = np.zeros((0, frames, 3))
    agents = Tracks((), np.zeros(0, np.uint8), nobody[:, 0], nobody, nobody[..., :2], nobody[..., 0] > 0)
    path = np.arange(frames)[:, None] * np.array([1.0, 0.0, 0.0])
    script = Script((resized_camera(standard_rig().cameras[0], width, height),), path, agents)
    video = np.zeros((*script.shape, 3), np.uint8)
    return Controls(script, layout=video, cue=Cue(video, video[..., 0] > 0), anchor=video[:, 0])


def with_memory(side: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    gc.collect()
    torch.accelerator.reset_peak_memory_stats()
    return side(*arguments), torch.accelerator.max_memory_allocated() / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--shapes", nargs="+", default=["33x256x512", "33x480x960"], metavar="FxHxW")
    given, preset = parser.parse_args(), PRESETS["wan-1.3b"]
    torch.set_grad_enabled(False)
    diffusers.logging.set_verbosity_error()
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    for text in given.shapes:
        shape = tuple(map(int, text.split("x")))
        stock_s, stock_gb = with_memory(stock, preset, shape, given.steps)
        (exact_s, cached_s), our_gb = with_memory(ours, preset, shape, given.steps)
        for name, seconds, gb in (
            ("stock", stock_s, stock_gb),
            ("ours", exact_s, our_gb),
            ("cached", cached_s, our_gb),
        ):
            print(
                f"{text} {name:6} {seconds / shape[0]:6.3f} s a frame {gb:5.1f} GiB {stock_s / seconds:5.2f}x"
            )


if __name__ == "__main__":
    main()
