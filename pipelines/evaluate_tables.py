"""An evaluation's summary as Markdown tables, which also read well on a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Part = Mapping[str, Any]


def tables(summary: Mapping[str, Any]) -> str:
    parts = {
        "controllability": _controllability,
        "reaction": _reaction,
        "realism": _realism,
        "population": _population,
        "speed": _speed,
    }
    return "\n\n".join(table(summary[part]) for part, table in parts.items() if part in summary)


def _controllability(part: Part) -> str:
    """The first model in full, and the rates of the others."""
    rows = {source: {**found["actions"], "all": found} for source, found in part.items()}
    own = next(iter(rows.values()))
    in_town = {action: counts.get("town", {}).get("asked", 0) for action, counts in own.items()}
    in_town["all"] = sum(in_town.values())
    return markdown(
        ["Forced action", "Asked", "In town", "Refused", "Realised", "Touched", *rows],
        (
            [action.lower(), counts["asked"], in_town[action]]
            + [counts[key] for key in ("refused", "realised", "touched")]
            + [_shown(other[action]["realised_rate"], ".1%") for other in rows.values()]
            for action, counts in own.items()
        ),
    )


def _reaction(part: Part) -> str:
    keys = ("asked", "refused", "stopped_hard", "hits", "replay_hits")
    return markdown(
        ["Leader stops", "Asked", "Refused", "Stopped hard", "Hit", "Hit under replay"],
        ([source, *(found[key] for key in keys)] for source, found in part.items()),
    )


def _realism(part: Part) -> str:
    title = f"6 s, {part['log']['vehicles']:,} vehicles"
    return markdown(
        [title, "minADE m", "Collide", "Off road", "W speed", "W accel.", "W yaw", "W gap"],
        (
            [source, _shown(found["min_ade_m"], ".2f")]
            + [_shown(found.get(key), ".1%") for key in ("collision_rate", "off_road_rate")]
            + [_shown(found.get("wasserstein", {}).get(key), ".3f") for key in part["log"]["wasserstein"]]
            for source, found in part.items()
        ),
    )


def _population(part: Part) -> str:
    keys = ("mean_count", "final_count", "entries_per_s", "exits_per_s")
    return markdown(
        ["30 s", "Agents", "In the last 5 s", "Entries/s", "Exits/s"],
        (
            [source, *(f"{found[key]:.2f} ({_shown(found['over_log'][key], '.2f')}x)" for key in keys)]
            for source, found in part.items()
        ),
    )


def _speed(part: Part) -> str:
    return markdown(
        ["One thread", "Agent-seconds/s"],
        ([source, _shown(found["agent_seconds_per_s"], ",.0f")] for source, found in part.items()),
    )


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |"
        for line in lines
    )
