"""Everything that one pass over a scene teaches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction
from hardmile.engine.scene.conventions import HISTORY_STEPS
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category, Tracks
from hardmile.engine.traffic.labels import label_meta_actions
from hardmile.engine.traffic.lifecycles import label_lifecycles

from .agents import new_agents
from .cues import Cues
from .features import FEATURES
from .population import (
    CROWD_FEATURES,
    SITE_FEATURES,
    SITES,
    describe_crowd,
    describe_sites,
    nearest_sites,
    take_census,
)
from .segments import COS, HALF_M, HEADING, SIN, Segments
from .sequences import NO_LABEL, TOKEN_COLUMNS, Log, moment_of, replay, roll_sequences
from .stage import Stage
from .tokens import ENTRY_SIZES, ENTRY_STATES, ENTRY_TOKENS, FRAME_STEPS, MOST_ENTRIES, nearest_token

SEQUENCE_FRAMES = 8
_LONGEST_ROLL = 12
_MOST_FRAMES = 1200  # of one pass, so that a long or crowded log does not fill the memory
_ENTRY_FRAMES = 4
# Rare manoeuvres are driven several times, each with its own noise.
_ROLLS = {
    **dict.fromkeys((MetaAction.LANE_CHANGE_LEFT, MetaAction.LANE_CHANGE_RIGHT), 2),
    **dict.fromkeys((MetaAction.BYPASS_LEFT, MetaAction.BYPASS_RIGHT), 4),
    **dict.fromkeys((MetaAction.U_TURN_LEFT, MetaAction.U_TURN_RIGHT), 3),
}


@dataclass(frozen=True)
class Examples:
    rows: np.ndarray  # (R, SEQUENCE_FRAMES, FEATURES) float16
    tokens: np.ndarray  # (R, SEQUENCE_FRAMES, TOKEN_COLUMNS)
    weights: np.ndarray  # (R, SEQUENCE_FRAMES): how many frames each stands for
    shapes: np.ndarray  # of the scene's segments
    crowds: np.ndarray  # (F, CROWD_FEATURES)
    entry_counts: np.ndarray  # (F,)
    entry_frames: np.ndarray  # (E,) some frames with entries
    sites: np.ndarray  # (E, SITES) segments
    site_features: np.ndarray  # (E, SITES, SITE_FEATURES) float16
    entry_tokens: np.ndarray  # (E, MOST_ENTRIES, ENTRY_TOKENS)


def make_examples(scene: Scene, constraints: Sequence[Constraint], rng: np.random.Generator) -> Examples:
    """`constraints` are those behind a drill's motion; a real log has none."""
    stage, tracks = Stage(scene), scene.tracks
    labels = np.array([label_meta_actions(scene.lanes, tracks, agent) for agent in range(len(tracks))])
    steps = np.arange(rng.integers(FRAME_STEPS), tracks.steps - FRAME_STEPS, FRAME_STEPS)
    steps = steps[tracks.valid[scene.ego, steps]]
    cues = Cues(scene, labels, steps, rng)
    cues.show(constraints)
    cues.make_up()
    lifecycles = label_lifecycles(tracks.valid)
    coming = steps[:, None] + 1 + np.arange(FRAME_STEPS)
    log = Log(
        stage.evidence.poses,
        stage.evidence.velocities,
        stage.evidence.valid,
        np.ascontiguousarray(tracks.sizes_m),
        labels,
        np.ascontiguousarray((lifecycles[:, coming] == Lifecycle.EXIT).any(axis=2).T),
        steps,
        cues.commands,
        cues.botched,
        stage.lights[np.minimum(steps, len(stage.lights) - 1)],
        _censuses(tracks.valid, steps, rng),
        scene.ego,
    )
    told, guessed = (
        replay(log, stage.ways, new_agents(tracks.categories, tracks.sizes_m), known)
        for known in (True, False)
    )
    sequences, weights = _pick_sequences(log, tracks, rng)
    rows = np.zeros((len(weights), FEATURES), np.float32)
    tokens = np.zeros((len(weights), TOKEN_COLUMNS), np.int32)
    roll_sequences(log, stage.ways, stage.segments, told, guessed, sequences, rng, rows, tokens)
    # Sequences lie end to end, and each frame's KNOWN token keeps it from attending to another's.
    whole = len(rows) // SEQUENCE_FRAMES * SEQUENCE_FRAMES
    cut_rows, cut_tokens, weights = (
        part[:whole].reshape(-1, SEQUENCE_FRAMES, *part.shape[1:]) for part in (rows, tokens, weights)
    )
    entering = (lifecycles[:, coming] == Lifecycle.ENTER).any(axis=2)[:, :-1] & tracks.valid[:, steps[1:]]
    entries = _entries(log, tracks, stage.segments, entering.T, rng)
    return Examples(cut_rows.astype(np.float16), cut_tokens, weights, stage.segments.shapes, *entries)


def _censuses(valid: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A rollout may get a scene that is cut short. A whole log's census teaches a return to the mean."""
    stop = valid.shape[1] if rng.random() < 0.7 else rng.integers(HISTORY_STEPS, valid.shape[1])
    return np.tile(take_census(valid[:, :stop]), (len(steps), 1))


def _pick_sequences(log: Log, tracks: Tracks, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Most frames of a log show a parked car or a walker, so fewer of those are taken."""
    picked = []
    moves = (log.labels > MetaAction.STATIONARY).any(axis=1)
    commanded = (log.commands["action"] >= 0) & (log.commands["action"] != MetaAction.KEEP_STRAIGHT)
    commanded |= (log.commands["pace"] != 0) | (log.commands["order"] != 0)
    # Thinning by what the model is shown needs no weight; thinning by what happens next does.
    shares, weights = np.where(tracks.categories == Category.PEDESTRIAN, 0.4, 0.8), np.where(moves, 1.0, 6.0)
    agents, bounds = np.nonzero(np.diff(log.valid[:, log.steps], prepend=False, append=False))
    for agent, first, last in zip(
        *(part.tolist() for part in (agents[::2], bounds[::2], bounds[1::2])), strict=True
    ):
        while first < last:
            stop = min(first + int(rng.integers(4, _LONGEST_ROLL + 1)), last)
            if moves[agent] and commanded[first:stop, agent].any():
                picked += [(agent, first, stop, 1.0)] * max(
                    _ROLLS.get(action, 1) for action in log.commands["action"][first:stop, agent].tolist()
                )
            elif rng.random() < shares[agent] / weights[agent]:
                picked.append((agent, first, stop, weights[agent]))
            first = stop
    chosen = rng.permutation(np.reshape(picked, (-1, 4)))
    lengths = (chosen[:, 2] - chosen[:, 1]).astype(np.int64)
    kept = lengths.cumsum() <= _MOST_FRAMES
    return chosen[kept, :3].astype(np.int64), np.repeat(chosen[kept, 3], lengths[kept]).astype(np.float32)


def _entries(
    log: Log, tracks: Tracks, segments: Segments, entering: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """`entering` (F - 1, A) says who is new at each frame after the first."""
    moments = [moment_of(log, frame + 1) for frame in range(len(entering))]
    crowds = np.zeros((len(entering), CROWD_FEATURES), np.float32)
    for moment, new, crowd in zip(moments, entering, crowds, strict=True):
        moment.valid[new] = False
        describe_crowd(moment, crowd)
    frames = rng.permutation(np.flatnonzero(entering.any(axis=1)))[:_ENTRY_FRAMES]
    sites = np.zeros((len(frames), SITES), np.int64)
    features = np.zeros((len(frames), SITES, SITE_FEATURES), np.float32)
    tokens = np.full((len(frames), MOST_ENTRIES, ENTRY_TOKENS), NO_LABEL)
    for k, frame in enumerate(frames.tolist()):
        moment, new = moments[frame], np.flatnonzero(entering[frame])[:MOST_ENTRIES]
        near = nearest_sites(segments, moment.poses[log.ego])
        sites[k, : len(near)] = near
        describe_sites(moment, segments, near, features[k])
        speeds = np.hypot(*moment.velocities[new].T)
        tokens[k, : len(new)] = _entry_tokens(
            tracks.take(new), moment.poses[new], speeds, segments.places[near]
        )
    counts = np.minimum(entering.sum(axis=1), MOST_ENTRIES)
    return crowds, counts, frames, sites, features.astype(np.float16), tokens


def _entry_tokens(new: Tracks, poses: np.ndarray, speeds: np.ndarray, places: np.ndarray) -> np.ndarray:
    """An agent too far from every site has no labels."""
    dx, dy = (poses[:, None, axis] - places[:, axis] for axis in (0, 1))
    along_m, left_m = dx * places[:, COS] + dy * places[:, SIN], dy * places[:, COS] - dx * places[:, SIN]
    skew_rad = wrap_angle(poses[:, None, 2] - places[:, HEADING])
    beyond_m = np.maximum(np.abs(along_m) - places[:, HALF_M], 0.0)
    site = (np.abs(left_m) + 4.0 * beyond_m + 2.0 * np.minimum(np.abs(skew_rad), 1.5)).argmin(axis=1)
    own = np.arange(len(site)), site
    state = left_m[own], along_m[own], skew_rad[own], speeds
    tokens = np.column_stack(
        [
            new.categories,
            *map(nearest_token, ENTRY_SIZES, new.sizes_m.T),
            site,
            *map(nearest_token, ENTRY_STATES, state),
        ]
    )
    tokens[(np.abs(left_m[own]) > ENTRY_STATES[0][-1]) | (beyond_m[own] > 5.0)] = NO_LABEL
    return tokens
