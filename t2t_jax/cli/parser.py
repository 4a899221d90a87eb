"""The command line's grammar. It imports nothing heavy, so that `--help` answers at once."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

_OVERRIDE = "--config."
_CORPUS = "dir/train (for dir/train.en and dir/train.de), a.txt,b.txt, pairs.tsv or pairs.jsonl"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See `{self.prog} --help`.\n")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """The options, with every --config.KEY=VALUE gathered in `overrides`."""
    parser = _parser()
    overrides, rest, words = {}, [], iter(arguments)
    for word in words:
        if word.startswith(_OVERRIDE):
            key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
            overrides[key] = value if equals else next(words, "--")
            if not equals and overrides[key].startswith("--"):
                parser.error(f"{word} needs a value")
        else:
            rest.append(word)
    options = parser.parse_args(rest, argparse.Namespace(overrides=overrides))
    if overrides and "config" not in options:
        parser.error(f"{options.command} takes no {_OVERRIDE} options")
    return options


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="t2t-jax", description="Train Transformers, translate and score.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    train = command("train", "Train a model and test it. The same command again resumes.")
    prepare = command("prepare", "Learn the vocabulary and tokenise. train does this when needed.")
    for each in (train, prepare):
        _add_config(each)
        each.add_argument("--workdir", required=True, metavar="DIR", help="where the run is kept")

    train.add_argument("--profile", type=_steps, metavar="FIRST:LAST", help="trace these steps")

    plan = command("plan", "Show a config's size, sharding and memory. It needs no corpus.")
    _add_config(plan)
    hardware = plan.add_mutually_exclusive_group()
    hardware.add_argument("--devices", type=int, metavar="N", help="default: this machine's")
    hardware.add_argument("--target", metavar="SLICE", help="compile for it, e.g. v5litepod-16")
    plan.add_argument("--slices", type=int, default=1, metavar="N", help="how many such slices")
    plan.add_argument("--search", action="store_true", help="compile beam search for it too")
    plan.add_argument("--json", action="store_true", help="print one JSON object")

    translate = command("translate", "Translate text, one sentence to a line.")
    translate.add_argument("--model", required=True, help="a model folder or a work folder")
    translate.add_argument("--input", metavar="FILE", help="default: standard input")
    translate.add_argument("--output", metavar="FILE", help="default: standard output")
    _add_decoding(translate)

    evaluate = command("evaluate", "Score a model or a file of translations with BLEU and chrF.")
    system = evaluate.add_mutually_exclusive_group(required=True)
    system.add_argument("--model", help="a model folder or a work folder")
    system.add_argument("--hypothesis", metavar="FILE", help="translations that exist already")
    evaluate.add_argument("--data", metavar="CORPUS", help=_CORPUS)
    evaluate.add_argument("--source", metavar="FILE", help="with --reference, instead of --data")
    evaluate.add_argument("--reference", metavar="FILE", nargs="+", action="extend")
    evaluate.add_argument("--target-lang", metavar="CODE", help="picks sacreBLEU's tokeniser")
    evaluate.add_argument("--tokenize", metavar="NAME", help="sacreBLEU's; none for tokenised text")
    evaluate.add_argument("--lowercase", action="store_true", default=None, help="ignore case")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    _add_decoding(evaluate)

    average = command("average", "Make a model from the mean of a run's last checkpoints.")
    average.add_argument("--workdir", required=True, metavar="DIR")
    average.add_argument("--last", required=True, type=int, metavar="N")
    average.add_argument("--output", required=True, metavar="DIR", help="a new folder")

    for each in (train, translate, evaluate):
        group = each.add_argument_group(
            "several processes", "Not needed on TPU VMs or under Slurm."
        )
        group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
        group.add_argument("--num-processes", type=int, metavar="N")
        group.add_argument("--process-id", type=int, metavar="I", help="from 0")
    return parser


def _steps(text: str) -> range:
    first, _, last = text.partition(":")
    if not (first.isdecimal() and last.isdecimal() and 1 <= int(first) <= int(last)):
        raise argparse.ArgumentTypeError(f"{text} is not two steps in order, such as 10:12")
    return range(int(first), int(last) + 1)


def _add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME_OR_FILE",
        help="a preset such as demo, tiny or multi30k, a Python file, or a run's config.json",
    )
    parser.epilog = "Any key of the config can be set, as in --config.train.steps=500."


def _add_decoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoding", default="utf-8", help="of the input; default: utf-8")
    group = parser.add_argument_group("decoding", "The defaults come from the model folder.")
    group.add_argument("--beam-size", type=int, metavar="N", help="1 is greedy search")
    group.add_argument("--length-penalty", type=float, metavar="ALPHA")
    group.add_argument("--batch-size", type=int, metavar="N", help="in sentences")
    group.add_argument("--prefix", default="", metavar="TEXT", help="goes before each source line")
