"""Samples the agents that enter at a frame (the first case of equation 17)."""

import numpy as np
import torch

from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.road_map import RoadMap
from hardmile.engine.scene.tracks import Category
from hardmile.engine.scene.visibility import is_in_view

from .agents import new_agents
from .board import Board, moment_on, place, with_room
from .decoding import Decoder
from .network import EntryNetwork
from .population import CROWD_FEATURES, SITE_FEATURES, describe_crowd, describe_sites, nearest_sites
from .presence import intrudes
from .tokens import ENTRY_SIZES, ENTRY_STATES, ENTRY_TOKENS, draw, noise_keys

_DRAWS = 8  # for each agent; one in plain view, in somebody's way or driving off the road is drawn again
_FIRST_HEAD = 8  # of the noise, past those of living agents
_FLOOR = 0.01


@torch.inference_mode()
def sample_entries(decoder: Decoder, board: Board, rows: np.ndarray, step: int) -> Board:
    """Adds agents to those rows at that step. Returns the board, which may have grown."""
    entries, segments = decoder.network.entries, decoder.stage.segments
    moments = [moment_on(board, row, step) for row in rows]
    crowds = np.zeros((len(rows), CROWD_FEATURES), np.float32)
    for moment, crowd in zip(moments, crowds, strict=True):
        describe_crowd(moment, crowd)
    keys = noise_keys(board.rows["seed"][rows], np.zeros_like(rows), step)
    counts = draw(entries.count(decoder.tensor(crowds)).cpu().numpy(), keys, _FIRST_HEAD, 1.0, 0.0)
    busy = np.flatnonzero(counts)
    if not len(busy) or not segments.first_edge:
        return board

    near = np.array([nearest_sites(segments, moments[k].poses[moments[k].ego]) for k in busy])
    features = np.zeros((*near.shape, SITE_FEATURES), np.float32)
    for k, own, out in zip(busy, near, features, strict=True):
        describe_sites(moments[k], segments, own, out)
    described = decoder.tensor(features)
    sites = entries.sites(described, decoder.map_codes[decoder.tensor(near)])
    draws = _DRAWS * int(counts.max())
    keys = noise_keys(np.repeat(keys[busy], draws), np.tile(np.arange(draws), len(busy)), step)
    x = entries.begin(decoder.tensor(crowds[busy]))[:, None].expand(-1, draws, -1)
    tokens = np.empty((len(busy), draws, ENTRY_TOKENS), np.int64)
    for position in range(ENTRY_TOKENS):
        logits = entries.logits(position, x, sites, described[..., 0]).flatten(0, 1).cpu().numpy()
        drawn = draw(logits, keys, _FIRST_HEAD + position, 1.0, _FLOOR).reshape(len(busy), draws)
        tokens[..., position] = drawn
        x = entries.given(position, x, sites, decoder.tensor(drawn))

    board = with_room(board, int((board.rows["agents"][rows] + counts).max()), 0)
    for row, wanted, own, proposals in zip(rows[busy], counts[busy], near, tokens, strict=True):
        for proposal in proposals[: _DRAWS * wanted].tolist():
            site = segments.places[own[proposal[EntryNetwork.SITE]]]
            wanted -= _admit(board, row, step, proposal, site, decoder.stage.scene.map)
            if not wanted:
                break
    return board


def _admit(board: Board, row: int, step: int, tokens: list[int], site: np.ndarray, road: RoadMap) -> bool:
    category, agent, ego = tokens[0], board.rows["agents"][row], board.rows["ego"][row]
    left_m, along_m, skew_rad, speed_mps = (
        values[token] for values, token in zip(ENTRY_STATES, tokens[EntryNetwork.SITE + 1 :], strict=True)
    )
    board.sizes_m[row, agent] = [
        values[token] for values, token in zip(ENTRY_SIZES, tokens[1:], strict=False)
    ]
    pose = transform(site[:3], np.array([along_m, left_m, skew_rad]))
    if category == Category.VEHICLE and speed_mps and not road.on_road(pose[None])[0]:
        return False
    place(board, row, agent, step, pose, speed_mps if category <= Category.BICYCLE else 0.0)
    motion = board.poses[row], board.velocities[row], board.sizes_m[row], board.valid[row]
    if is_in_view(*motion, ego, agent, step) or intrudes(board, row, agent, step):
        board.valid[row, agent, step] = False
        return False
    board.agents[row, agent] = new_agents(np.array(category), board.sizes_m[row, agent])
    board.rows["agents"][row] += 1
    return True
