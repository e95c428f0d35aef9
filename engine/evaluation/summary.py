"""From sums to rates, ready for JSON. A rate with nothing behind it is None."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hardmile.engine.scene.constraints import MetaAction

from .realism import BIN_EDGES
from .tally import Tally

_COUNTS = ("asked", "refused", "accepted", "realised", "touched")
_HEADLINES = {"realised_rate": "controllability", "min_ade_m": "realism", "agent_seconds_per_s": "speed"}

Sums = Mapping[str, Any]


def summarise(results: Iterable[Tally], model: str | None = None) -> dict[str, Any]:
    """Each part by source. The headline figures are those of `model`, by default the first measured."""
    sums = Tally.merged(results).nested()
    rates = {
        "controllability": _controllability,
        "reaction": _reaction,
        "realism": _realism,
        "population": _population,
        "speed": _speed,
    }
    parts = {
        part: {source: rate(own, sums[part].get("log", {})) for source, own in sums[part].items()}
        for part, rate in rates.items()
        if part in sums
    }
    model = model or next((source for part in parts.values() for source in part if source != "log"), "")
    return {key: parts.get(part, {}).get(model, {}).get(key) for key, part in _HEADLINES.items()} | parts


def _ratio(amount: float, of: float) -> float | None:
    return amount / of if of else None


def _realised(counted: Iterable[Sums]) -> dict[str, Any]:
    total = Counter(dict.fromkeys(_COUNTS, 0))
    for counts in counted:
        total.update({name: counts[name] for name in _COUNTS})
    return {**total, "realised_rate": _ratio(total["realised"], total["accepted"])}


def _controllability(own: Sums, _: Sums) -> dict[str, Any]:
    by_maps = {action.name: own.get(action.name, {}) for action in MetaAction}
    actions = {name: _realised(maps.values()) | maps for name, maps in by_maps.items()}
    return _realised(actions.values()) | {"actions": actions}


def _reaction(own: Sums, _: Sums) -> dict[str, Any]:
    return {**own, "hits_over_replay": _ratio(own["hits"], own["replay_hits"])}


def _realism(own: Sums, log: Sums) -> dict[str, Any]:
    found = {"vehicles": own["vehicles"], "min_ade_m": own["min_ade_m"] / own["vehicles"]}
    if "futures" not in own:
        return found
    return found | {
        **{name: own[name] for name in ("futures", "collisions", "off_road")},
        "collision_rate": own["collisions"] / own["futures"],
        "off_road_rate": own["off_road"] / own["futures"],
        "wasserstein": {name: _wasserstein(own[name], log[name], edges) for name, edges in BIN_EDGES.items()},
    }


def _wasserstein(a: np.ndarray, b: np.ndarray, edges: np.ndarray) -> float:
    return float(np.abs(np.cumsum(a / a.sum() - b / b.sum())) @ np.diff(edges))


def _population(own: Sums, log: Sums) -> dict[str, Any]:
    means = {name: total / own["runs"] for name, total in own.items() if name != "runs"}
    logged = {name: log[name] / log["runs"] for name in means}
    return {"runs": own["runs"], **means, "over_log": {n: _ratio(means[n], logged[n]) for n in means}}


def _speed(own: Sums, _: Sums) -> dict[str, Any]:
    return {**own, "agent_seconds_per_s": _ratio(own["agent_seconds"], own["seconds"])}
