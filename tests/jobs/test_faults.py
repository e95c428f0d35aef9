import pytest

from hardmile.actors.attempts import patiently
from hardmile.actors.worker import Faulted, Finished
from hardmile.engine.shards import UnitRecord
from hardmile.pipelines.faults import Faults


def after(outcomes, share=0.5, earlier=0):
    """`outcomes` has a letter a scene. Gives the Faults, and how many scenes it took before stopping."""
    faults = Faults(share, {f"earlier {index}" for index in range(earlier)})
    for count, letter in enumerate(outcomes, 1):
        skipped = {"u": "unreadable", "n": "no_sensor"}.get(letter, "")
        blame, scene = {"x": "scene", "s": "store"}.get(letter), str(count)
        done = Finished(UnitRecord(scene, 0, 1, skipped=skipped), "", 0)
        faults.note(Faulted(scene, "Traceback\n  frames\nKeyError: 7", blame) if blame else done)
        if faults.stop:
            break
    return faults, count


def test_a_run_stops_early_only_when_most_scenes_fail():
    faults, count = after(".xu" * 100)
    assert count == 15 and "10 of the first 15 scenes failed" in faults.refusal(5)
    assert "KeyError: 7" in faults.refusal(5)
    assert after("..xu." * 20)[1] == after("n" * 100)[1] == after("x" * 100, share=1)[1] == 100


def test_the_bad_scenes_that_earlier_runs_left_do_not_stop_the_next():
    assert after("x" * 12 + "." * 8, earlier=100)[1] == 20


def test_a_few_scenes_set_aside_do_not_fail_the_job_but_a_store_does():
    assert not after("..x")[0].refusal(2)
    assert "2 of 3 scenes were set aside" in after(".xx")[0].refusal(1)
    assert "the same command resumes" in after("....s")[0].refusal(4)


def test_patience_outlasts_a_short_outage_and_ends():
    answers = [7, OSError("busy"), OSError("busy")]

    def ask():
        if isinstance(answer := answers.pop(), OSError):
            raise answer
        return answer

    assert patiently(ask, 60) == 7
    answers += [OSError("gone")] * 9
    with pytest.raises(OSError, match="gone"):
        patiently(ask, 0.1)
    assert len(answers) == 7
