"""The `hardmile` command. It imports a job only when asked to run it, so that --help is quick."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import Any, cast

_VERBS = {
    "demo": ("[out=DIR]", "generate samples in a made-up town; needs no download"),
    "ingest": ("logs=PATH out=DIR", "convert logs of any format to the scene store"),
    "mine": ("logs=PATH planner=NAME out=DIR", "list and diagnose a planner's failures"),
    "generate": (
        "logs=PATH planner=NAME out=DIR",
        "turn a planner's failures into verified training samples",
    ),
    "reconstruct": ("logs=PATH out=DIR", "fit 3D Gaussians to logs with pictures, and export them as PLY"),
    "train": ("model=behavior_flow|world [logs=PATH] out=DIR", "train a model, or fine-tune it on logs"),
    "evaluate": ("model=behavior_flow|world [logs=PATH] out=DIR", "measure a model, beside baselines"),
    "verify": ("run=DIR", "check a run's checksums, schema and duplicates, and score its labels again"),
}


def _parser() -> argparse.ArgumentParser:
    from . import config, evaluate_config, train_config, verify_config

    classes = vars(config) | vars(evaluate_config) | vars(train_config) | vars(verify_config)
    parser = argparse.ArgumentParser(
        prog="hardmile", description="Turns a driving planner's failures into verified training data."
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="JOB")
    for verb, (usage, summary) in _VERBS.items():
        job = verbs.add_parser(
            verb,
            help=summary,
            usage=f"hardmile {verb} {usage} [KEY=VALUE ...]",
            description=summary,
            epilog="keys, with their defaults:\n" + config.describe(classes[f"{verb.title()}Config"]()),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        job.add_argument("settings", nargs="*", help=argparse.SUPPRESS)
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


def main(argv: Sequence[str] | None = None) -> int:
    arguments, unknown = _parser().parse_known_args(argv)
    from hardmile.engine.storage.errors import HardmileError

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop, as clean as Ctrl-C
    try:
        settings = _settings([*unknown, *arguments.settings])
        getattr(importlib.import_module(f"{__package__}.{arguments.verb}"), arguments.verb)(**settings)
    except (HardmileError, OSError) as error:
        print(f"hardmile: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hardmile: interrupted; the same command resumes the run", file=sys.stderr)
        return 130
    return 0
