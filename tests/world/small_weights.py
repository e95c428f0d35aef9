"""Very small random checkpoints, in the formats of Wan2.1 and of CompoSIA's release."""

import re
from dataclasses import replace

import safetensors.torch
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

from hardmile.engine.world_model import release
from hardmile.engine.world_model.codec import Codec, CodecShape
from hardmile.engine.world_model.network import Architecture, WorldTransformer

TEXT_WIDTH = 8

# From diffusers' names back to Wan's original ones.
_TRANSFORMER = {
    r"condition_embedder\.(time|text)_embedder\.linear_1": r"\1_embedding.0",
    r"condition_embedder\.(time|text)_embedder\.linear_2": r"\1_embedding.2",
    r"condition_embedder\.time_proj": "time_projection.1",
    r"attn1": "self_attn",
    r"attn2": "cross_attn",
    r"to_out\.0": "o",
    r"to_([qkv])": r"\1",
    r"norm2": "norm3",
    r"ffn\.net\.(\d)(\.proj)?": r"ffn.\1",
    r"^scale_shift_table": "head.modulation",
    r"scale_shift_table": "modulation",
    r"proj_out": "head.head",
    r"layout_adapter": "bbox.conv",
    r"layout_projection": "bbox.proj",
}
_VAE = {
    r"\.norm1\.": ".residual.0.",
    r"\.conv1\.": ".residual.2.",
    r"\.norm2\.": ".residual.3.",
    r"\.conv2\.": ".residual.6.",
    r"conv_shortcut": "shortcut",
    r"conv_in|^quant_conv": "conv1",
    r"post_quant_conv": "conv2",
    r"norm_out": "head.0",
    r"conv_out": "head.2",
    r"mid_block\.resnets\.(\d)": lambda found: f"middle.{2 * int(found[1])}",
    r"mid_block\.attentions\.0": "middle.1",
    r"down_blocks": "downsamples",
    r"up_blocks\.(\d)\.resnets\.(\d)": lambda found: f"upsamples.{4 * int(found[1]) + int(found[2])}",
    r"up_blocks\.(\d)\.upsamplers\.0": lambda found: f"upsamples.{4 * int(found[1]) + 3}",
}


def word_tokenizer(*words, **more):
    vocabulary = {word: index for index, word in enumerate(("<pad>", "<end>", "<unknown>", *words))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>", **more)


def write_umt5(folder):
    """Like Wan's, it stores its embedding once, and its config does not tie it."""
    word_tokenizer("rain", "at", "night").save_pretrained(folder / "tokenizer")
    config = UMT5Config(vocab_size=8, d_model=TEXT_WIDTH, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    encoder = UMT5EncoderModel(config).eval()
    config.tie_word_embeddings = False
    config.save_pretrained(folder / "text_encoder")
    tensors = {key: each for key, each in encoder.state_dict().items() if "embed_tokens" not in key}
    safetensors.torch.save_file(tensors, folder / "text_encoder" / "model.safetensors")
    return encoder


def write_wan(folder):
    torch.manual_seed(0)
    shape = Architecture(heads=2, head_width=32, layers=2, ffn_width=32, text_width=TEXT_WIDTH, time_width=16)
    transformer = WanTransformer3DModel(**shape.wan())
    vae = AutoencoderKLWan(base_dim=4, num_res_blocks=1, latents_mean=[0.5] * 16, latents_std=[2.0] * 16)
    transformer.save_pretrained(folder / "transformer", max_shard_size="200KB")
    vae.save_pretrained(folder / "vae")
    return transformer, vae, write_umt5(folder)


def write_release(folder):
    torch.manual_seed(0)
    shape = replace(release.ARCHITECTURE, heads=1, layers=2, ffn_width=16, text_width=TEXT_WIDTH)
    network, vae = WorldTransformer(shape), Codec(CodecShape(4)).vae
    for weight in (*network.parameters(), *vae.parameters()):
        weight.data += 0.03 * torch.randn_like(weight)
    write_umt5(folder)
    torch.save({"module": _renamed(network, _TRANSFORMER), "global_steps": 1}, folder / release.FILES[0])
    torch.save({"model": _renamed(vae, _VAE)}, folder / release.FILES[1])
    return network, vae


def _renamed(module, rules):
    tensors = module.state_dict()
    for pattern, replacement in rules.items():
        tensors = {re.sub(pattern, replacement, key): each for key, each in tensors.items()}
    return tensors
