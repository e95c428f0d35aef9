"""Keys, diagnoses and constraints in plain words."""

import json
from collections.abc import Iterator, Mapping
from string import ascii_uppercase
from typing import Any

from hardmile.engine.scene.conventions import FUTURE_STEPS, HISTORY_STEPS, STEP_S
from hardmile.engine.scene.tracks import Category
from hardmile.engine.shards import Sample

FAILURE_MEANINGS = {
    "collision": "An at-fault collision",
    "unsafe_gap": "Under a second to collision",
    "failed_yield": "Does not give way to crossing traffic",
    "off_road": "Leaves the drivable area",
    "no_progress": "Under half the possible progress",
}
REJECT_MEANINGS = {
    "no_edit_fits": "The window has no room or no agent for any edit of its kind.",
    "impossible_edit": "The traffic model could not do what the edit asks.",
    "cause_not_visible": "The edit does not show from the ego in time, so no planner could react to it.",
    "edit_not_realised": "The motion, read back, is not what the edit asked for.",
    "ego_absent": "The ego leaves the scene before the sample ends.",
    "ego_off_lane": "The ego is on no lane at the sample's present.",
    "ego_contact": "Something touches the ego, whoever is at fault.",
    "overlap": "Two other agents overlap.",
    "teleport": "An agent moves in a way that no real one could.",
    "leaves_road": "An edited or reacting vehicle leaves the road.",
    "entry_in_view": "An agent appears in plain view.",
    "exit_in_view": "An agent vanishes in plain view.",
    "unsolvable": "The expert found no safe, comfortable and lawful plan.",
    "label_rescored_low": "The label scores too low once the others react to it.",
    "label_breaks_rule": "The label breaks a rule that the score ignores, such as a red light.",
    "ambiguous": "Another sample has the same past and a different label.",
    "near_duplicate": "An earlier sample of this window and edit is almost the same.",
    "out_of_bounds": "The log's pictures support too little of the view from there.",
    "light_not_shown": "A light ahead changes during the log, and a reconstruction has one look for it.",
    "guardrail": "Cosmos' guardrail refused the prompt or the video.",
    "over_quota": "Verified, but its scene had enough samples.",
    "planner_error": "The planner raised an error or gave an unusable plan. This is no driving failure.",
    "unreadable": "The log is damaged or not in the expected format.",
    "missing_file": "A file that the log needs is absent.",
    "no_sensor": "The log lacks a sensor frame that the planner or the renderer needs.",
    "reconstruction_failed": "Fitting the Gaussians to the log diverged.",
    "no_lane_map": "The log has no lane map; maps= can lend it one.",
    "no_future": "The log is too short, or withholds its future.",
    "bad_pose": "The log holds a missing or impossible pose.",
    "too_large": "The log is beyond the size limits.",
    "unsafe_pickle": "The pickle names code that is not safe to load.",
}
MANEUVERS = {
    "follow": "Keeps to its way",
    "nudge": "Shifts sideways to pass",
    "lane_change": "Changes lane",
    "bypass": "Goes round through the oncoming lane",
}

_DIAGNOSES = {
    "collision": "Collides with {}",
    "unsafe_gap": "Leaves an unsafe gap to {}",
    "failed_yield": "Fails to yield to {}",
    "off_road": "Leaves the road",
    "no_progress": "Makes too little progress",
    "none": "Drives this one well",
}
_DEEDS = {
    "alive": "stays in the scene",
    "stationary": "stands still",
    "lane_change_left": "changes lane to the left",
    "lane_change_right": "changes lane to the right",
    "turn_left": "turns left",
    "turn_right": "turns right",
    "u_turn_left": "makes a U-turn to the left",
    "u_turn_right": "makes a U-turn to the right",
    "bypass_left": "goes round on the left",
    "bypass_right": "goes round on the right",
    "keep_straight": "keeps straight on",
    "hard_brake": "brakes hard",
    "speed_up": "speeds up",
    "yield_to": "yields to",
    "go_before": "goes before",
}
_FIRST_S = -HISTORY_STEPS * STEP_S
_LAST_S = FUTURE_STEPS * STEP_S


def words(key: str) -> str:
    spaced = key.replace("_", " ")
    return spaced[:1].upper() + spaced[1:]


def origin_of_frames(sample: Sample) -> str:
    """Empty unless a world model made them."""
    if not sample.renderer_weights:
        return ""
    proof = ", a proof of the controls" if sample.renderer_weights.startswith("tiny ") else ""
    start = f"the log's pictures at {_clock((sample.anchor_step - sample.present_step) * STEP_S)}"
    return (
        f"Generated with the weights {sample.renderer_weights}{proof}, "
        f"from {start if sample.anchor_step >= 0 else 'the layout alone'}."
    )


def agent_tags(sample: Sample) -> dict[str, str]:
    """A letter for each edited agent, which the picture and the words share."""
    others = [agent for agent in sample.edited_agents if agent != sample.source_ego]
    return {agent: ascii_uppercase[i] if i < 26 else str(i + 1) for i, agent in enumerate(others)}


def agent_names(sample: Sample, categories: Mapping[str, int]) -> dict[str, str]:
    tags = agent_tags(sample)
    names = {
        agent: f"{Category(category).name.lower().replace('_', ' ')} {tags.get(agent, agent)}"
        for agent, category in categories.items()
    }
    return names | {sample.source_ego: "the ego"}


def diagnosis(sample: Sample, names: Mapping[str, str]) -> str:
    agent = sample.planner_failure_agent
    return _DIAGNOSES[sample.planner_failure].format(names.get(agent, agent))


def constraint_sentences(sample: Sample, names: Mapping[str, str]) -> list[str]:
    """One for each agent, on the animation's clock. Constraints count from the mined window's present."""
    shift_s = (sample.present_step - sample.window_step) * STEP_S
    deeds: dict[str, list[str]] = {}
    for constraint in json.loads(sample.constraints):
        deeds.setdefault(constraint["agent"], []).extend(_deeds(constraint, shift_s, names))
    sentences = (f"{names.get(agent, agent)} {'; '.join(parts)}." for agent, parts in deeds.items())
    return [sentence[0].upper() + sentence[1:] for sentence in sentences] or ["Nothing is edited."]


def _deeds(constraint: Mapping[str, Any], shift_s: float, names: Mapping[str, str]) -> Iterator[str]:
    start_s, end_s = (round(constraint[key] - shift_s, 1) for key in ("start_s", "end_s"))
    moment = f" at {_clock(start_s)}" if start_s > _FIRST_S else ""
    if constraint.get("lifecycle") == "enter":
        speed_mps = constraint.get("spawn", {}).get("speed_mps")
        yield f"is added{moment}" + (f", moving at {speed_mps:.1f} m/s" if speed_mps else "")
    if constraint.get("lifecycle") == "exit":
        yield f"is removed{moment}"

    if "identity" in constraint:
        yield "looks like the reference image" if "image" in constraint else "gets another look"

    span = f" from {_clock(start_s)}" if start_s > _FIRST_S else ""
    span += f" until {_clock(end_s)}" if end_s < _LAST_S else ""
    for key in ("lifecycle", "action", "speed"):
        if deed := _DEEDS.get(constraint.get(key, "")):
            if key == "speed" and "other" in constraint:
                deed += f" {names.get(constraint['other'], constraint['other'])}"
            if key == "speed" and "acceleration_mps2" in constraint:
                deed += f" ({constraint['acceleration_mps2']:.1f} m/s²)"
            yield deed + span


def _clock(time_s: float) -> str:
    return f"{time_s + 0.0:+.1f}\N{NO-BREAK SPACE}s".replace("-", "\N{MINUS SIGN}")
