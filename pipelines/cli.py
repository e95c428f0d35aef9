"""The `hardmile` command. It imports a job only when asked to run it, so that --help is quick."""

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from .config import describe
from .submit_config import SubmitConfig
from .verbs import VERBS, config_class, run_job

_SUBMIT_USAGE = """[OPTION=VALUE ...] JOB KEY=VALUE ...
       hardmile submit [address=URL] status|logs|stop ID
       hardmile submit [address=URL] list"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hardmile", description="Turns a driving planner's failures into verified training data."
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="JOB")

    def add(verb: str, usage: str, summary: str, keys: str, schema: type) -> None:
        verbs.add_parser(
            verb,
            help=summary,
            usage=f"hardmile {verb} {usage}",
            description=summary,
            epilog=f"{keys}, with their defaults:\n{describe(schema())}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        ).add_argument("settings", nargs="*", help=argparse.SUPPRESS)

    for verb, (usage, summary) in VERBS.items():
        add(verb, f"{usage} [KEY=VALUE ...]", summary, "keys", config_class(verb))
    add("submit", _SUBMIT_USAGE, "send any of these to a Ray cluster, and follow it", "options", SubmitConfig)
    return parser


def _typed(word: str, text: str) -> Any:
    """YAML as OmegaConf reads it, in which 1e-3 is a number."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    from hardmile.engine.storage.errors import HardmileError

    try:
        return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"])))[
            "value"
        ]
    except (YAMLError, OmegaConfBaseException):
        raise HardmileError(f"{word}: not a YAML value; put text in quotes") from None


def _settings(words: Sequence[str]) -> dict[str, Any]:
    from hardmile.engine.storage.errors import HardmileError

    settings: dict[str, Any] = {}
    for word in words:
        key, is_pair, value = word.partition("=")
        if not is_pair or key.startswith("-"):
            raise HardmileError(f"expected KEY=VALUE, found {word!r}; quote a value that has spaces")
        if key in settings:
            raise HardmileError(f"{key}= is given twice")
        # A planner's own arguments have no declared type to be converted to.
        settings[key] = _typed(word, value) if key.startswith("planner.args.") or value == "null" else value
    return settings


def _submit(words: Sequence[str]) -> None:
    from hardmile.engine.storage.errors import HardmileError

    from . import submit

    first = next((index for index, word in enumerate(words) if "=" not in word), None)
    if first is None:
        raise HardmileError(f"`submit` needs status, logs, stop, list, or a job: one of {', '.join(VERBS)}")
    before, action, after = words[:first], words[first], words[first + 1 :]
    if action not in ("status", "logs", "stop", "list"):
        settings = _settings(after)
        if misplaced := [key for key in settings if key in vars(SubmitConfig())]:
            raise HardmileError(f"{misplaced[0]}= is an option of `submit`, and goes before `{action}`")
        submit.submit(action, settings, **_settings(before))
        return
    ids = [word for word in after if "=" not in word]
    options = _settings([*before, *(word for word in after if "=" in word)])
    if len(ids) != (action != "list") or options.keys() - {"address"}:
        raise HardmileError(f"expected: hardmile submit [address=URL] {action}{' ID' * (action != 'list')}")
    if action == "list":
        print("\n".join(map(str, submit.list_jobs(**options))) or "The cluster has no jobs of Hardmile's.")
    elif action == "logs":
        submit.follow(ids[0], **options)
    else:
        print(getattr(submit, action)(ids[0], **options))


def exit_status(work: Callable[[], None]) -> int:
    """Does the work, and prints in one line what a user can act on."""
    from hardmile.engine.storage.errors import HardmileError

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop, as clean as Ctrl-C
    try:
        work()
    except (HardmileError, OSError) as error:
        print(f"hardmile: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        note = str(interrupt) or "interrupted; the same command resumes the run"
        print(f"hardmile: {note}", file=sys.stderr)
        return 130
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments, unknown = _parser().parse_known_args(argv)
    verb, words = arguments.verb, [*unknown, *arguments.settings]
    return exit_status(lambda: _submit(words) if verb == "submit" else run_job(verb, _settings(words)))
