"""Bounds on an input, far above real use, so that a wrong or damaged file is refused quickly."""

MAX_FILE_BYTES = 512 * 2**20  # of one scene, map or sensor file
MAX_AGENTS = 10_000
MAX_STEPS = 12_000
MAX_STATES = 10_000_000  # agents times steps
MAX_LANES = 20_000
MAX_COORDINATE_M = 1e8
MAX_EXTENT_M = 50_000  # of one scene's tracks, or its map


class Defect(Exception):
    """What is wrong with an input, from code that does not know its file. `blaming` names the file."""

    def __init__(self, cause: str, reason: str = "unreadable") -> None:
        super().__init__(cause)
        self.reason = reason


def check_limit(found: float, limit: float, what: str) -> None:
    if found > limit:
        raise Defect(f"has {found:,.0f} {what}; the limit is {limit:,.0f}", "too_large")


def check_track_counts(agents: int, steps: int) -> None:
    check_limit(agents, MAX_AGENTS, "agents")
    check_limit(steps, MAX_STEPS, "steps")
    check_limit(agents * steps, MAX_STATES, "agent states")
