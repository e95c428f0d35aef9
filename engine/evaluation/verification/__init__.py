"""Checks of a run's folder, which change nothing in it. docs/shards.md lists them."""

from .findings import Problem
from .run import Listing, Verdict, judge_run, list_run
from .shard import Shard, ShardFindings, check_shard

__all__ = ["Listing", "Problem", "Shard", "ShardFindings", "Verdict", "check_shard", "judge_run", "list_run"]
