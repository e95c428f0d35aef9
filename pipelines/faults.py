"""The scenes that failed in this run of a job, and whether it is worth going on."""

from dataclasses import dataclass, field

from hardmile.actors.worker import Faulted, Finished
from hardmile.engine.storage import HardmileError, shown

from .progress import say

_LEAST_FAILED = 10  # before their share means anything
_HOPELESS_PLANNER_ERRORS = 2000


@dataclass
class Faults:
    most_share: float
    seen: set[str] = field(default_factory=set)  # earlier runs' too, as those leave the bad ones to this
    set_aside: dict[str, str] = field(default_factory=dict)  # causes, by scene
    postponed: dict[str, str] = field(default_factory=dict)  # for a store's fault
    stop: str = ""  # why the job ends early
    _unreadable: int = 0
    _plans: int = 0
    _planner_errors: int = 0

    def note(self, outcome: Finished | Faulted) -> None:
        if isinstance(outcome, Finished):
            record = outcome.record
            self.seen.add(record.scene)
            self._unreadable += record.skipped == "unreadable"
            self._plans += record.counts["windows_planned"]
            self._planner_errors += record.rejected["planner_error"]
        elif outcome.blame == "job":
            raise HardmileError(shown(outcome.cause))
        else:
            self.seen.add(outcome.scene)
            causes = self.set_aside if outcome.blame == "scene" else self.postponed
            fate = "set aside" if outcome.blame == "scene" else "left for the next run"
            cause = shown(outcome.cause)
            say(f"{outcome.scene} is {fate}: {last_words(cause) if causes else cause}")
            causes[outcome.scene] = cause

        if self._planner_errors > _HOPELESS_PLANNER_ERRORS and not self._plans:
            self.stop = "the planner gives no plans"
        failed = self._unreadable + len(self.set_aside) + len(self.postponed)
        if failed >= _LEAST_FAILED and failed > self.most_share * len(self.seen):
            self.stop = (
                f"stopped early, as {failed:,} of the first {len(self.seen):,} scenes failed; "
                "mend the cause, or pass max_failed_share=1 to go on"
            )

    @property
    def halted(self) -> bool:
        """A postponed scene holds up the next round, whose quotas depend on it."""
        return bool(self.stop or self.postponed)

    def refusal(self, scenes_done: int) -> str:
        """Why the job has not done its work, if so."""
        causes = self.postponed or self.set_aside
        example = "".join(f". {scene}: {last_words(cause)}" for scene, cause in list(causes.items())[:1])
        if self.stop:
            return self.stop + example
        if self.postponed:
            return f"a store failed for {len(causes):,} of the scenes; the same command resumes{example}"
        if len(causes) > self.most_share * (scenes_done + len(causes)) or (causes and not scenes_done):
            return f"{len(causes):,} of {scenes_done + len(causes):,} scenes were set aside{example}"
        return ""


def last_words(cause: str) -> str:
    """Without a traceback's frames."""
    first, *rest = cause.strip().splitlines() or [""]
    return " ".join([first, *rest[-1:]])
