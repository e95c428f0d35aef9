"""Which scenes to visit next, and for how many samples each.

A round's quotas depend only on the rounds before it, never on which worker finished first.
"""

import hashlib
import heapq
from collections import Counter
from collections.abc import Collection, Sequence

from hardmile.engine.shards import UnitRecord

MOST_PER_UNIT = 256  # bounds a worker's memory
_LEAST_YIELD = 0.1


def _has_more(visit: UnitRecord) -> bool:
    samples = visit.counts["samples"]
    return samples > 0 and (samples == visit.quota or samples >= _LEAST_YIELD * visit.counts["rollouts"])


def next_quotas(
    scenes: Collection[str],
    records: Sequence[UnitRecord],
    mended: Collection[str],
    total: int | None,
    per_scene: int,
    most: int = MOST_PER_UNIT,
) -> dict[str, int]:
    """Empty when done. `records` are in order of visit. Without a `total`, scenes aim at `per_scene`."""
    latest = {record.scene: record for record in records}
    made: Counter[str] = Counter()
    for record in records:
        made[record.scene] += record.counts["samples"]
    fresh = [scene for scene in scenes if scene not in latest or (latest[scene].skipped and scene in mended)]
    if total is None:
        going = [s for s in scenes if s in latest and 0 < latest[s].quota == latest[s].counts["samples"]]
        quotas = {scene: min(per_scene - made[scene], most) for scene in going if made[scene] < per_scene}
        return quotas | dict.fromkeys(fresh, min(per_scene, most))

    going = [scene for scene in scenes if scene in latest and _has_more(latest[scene])]
    # Hashes break ties, so that a small request does not take only the first names.
    fewest = [(made[scene], hashlib.sha256(scene.encode()).digest(), scene) for scene in (*fresh, *going)]
    heapq.heapify(fewest)
    shares: Counter[str] = Counter()
    for _ in range(total - made.total()):
        if not fewest:
            break
        level, tie, scene = heapq.heappop(fewest)
        shares[scene] += 1
        if shares[scene] < most:
            heapq.heappush(fewest, (level + 1, tie, scene))
    return dict(shares)
