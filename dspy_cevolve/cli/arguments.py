"""The command's options and help text."""

import argparse
import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ..errors import ConfigError

_OVERVIEW = """\
From a labelled file to an ensemble of prompts that answers by vote:

  cevolve check    tickets.csv --signature "text -> label"
  cevolve optimize tickets.csv --signature "text -> label"
  cevolve predict  tickets-run new.csv

And later, to keep it right:

  cevolve evaluate tickets-run sample.csv
  cevolve update   tickets-run fixes.csv

`cevolve COMMAND --help` lists a command's options."""

_EXIT_CODES = """\
exit codes:
  0    done
  1    a fault in cevolve
  2    an option, file, program or metric has to change
  3    the model's provider refused or stayed down; the same command resumes
  4    predict wrote its file, but some rows failed
  130  interrupted; the same command resumes"""

_DATA = "a CSV, TSV, JSON, JSON Lines, Parquet or xlsx file, or a Hugging Face data set (owner/name)"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> Parser:
    parser = Parser(prog="cevolve", description=_OVERVIEW, epilog=_EXIT_CODES)
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")

    def command(name: str, summary: str, example: str, *groups: Callable[[Parser], object]) -> None:
        description = f"{summary[0].upper()}{summary[1:]}.\n\n  cevolve {name} {example}".rstrip()
        child = commands.add_parser(name, help=summary, description=description, epilog=_EXIT_CODES)
        for add in groups:
            add(child)
        child.add_argument("--json", action="store_true", help="print the result, or the error, as one JSON object")
        child.add_argument("--quiet", action="store_true", help="no progress bar or remarks on standard error")
        child.add_argument("--debug", action="store_true", help="show tracebacks and the full log")

    example = 'tickets.csv --signature "text -> label"'
    search = (_labelled, _reading, _seed, _task, _model, _evolver, _budget, _search)
    command("check", "show how a labelled file is read; calls no model", example, _labelled, _reading, _check)
    command("estimate", "say what optimize would cost, from a few calls", example, *search)
    command("optimize", "evolve an ensemble, score it on held-out rows and write a report", example, *search)
    command("predict", "label a file with a saved ensemble", "tickets-run new.csv", _predict, _reading, _model, _caps)
    scoring = (_evaluate, _reading, _metric, _model, _caps, _as_saved)
    command("evaluate", "score a saved ensemble on a labelled file", "tickets-run sample.csv", *scoring)
    updating = (_update, _reading, _task, _model, _evolver, _budget, _search, _as_saved)
    command("update", "improve a saved ensemble with new or corrected rows", "tickets-run fixes.csv", *updating)
    command("prompts", "print an ensemble's prompts; calls no model", "tickets-run", _ensemble, _saved_task)
    command(
        "threshold", "find the confidence to review below; calls no model", "tickets-run --precision 0.9", _threshold
    )
    command("report", "write the HTML report of a finished or live run", "tickets-run", _report)
    command("demo", "optimize a bundled task on the local model", "", _demo)
    return parser


def _number(kind: type, least: float, words: str, most: float = sys.float_info.max) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not {words}")
        return value

    return parse


_COUNT = _number(int, 1, "a whole number above 0")
_AMOUNT = _number(float, 1e-9, "a number above 0")
_SHARE = _number(float, 0, "a number from 0 to 1", most=1)
_ZERO_UP = _number(float, 0, "a number of 0 or more")


def _stop_at(text: str) -> float:
    return math.inf if text == "never" else float(_SHARE(text))


def _for_class(number: Callable[[str], float], example: str) -> Callable[[str], tuple[str, float]]:
    def parse(text: str) -> tuple[str, float]:
        label, _, value = text.rpartition("=")
        if not label:
            raise argparse.ArgumentTypeError(f"{text!r} is not CLASS=N, such as {example}")
        return label, number(value)

    return parse


def _labelled(parser: Parser) -> None:
    parser.add_argument("data", metavar="DATA", help=_DATA)
    parser.add_argument(
        "--signature",
        metavar='"IN -> OUT"',
        help='the input and output columns, with types if you like: "subject, body -> queue, urgent: bool"',
    )


def _reading(parser: Parser) -> None:
    add = parser.add_argument_group("reading the data").add_argument
    add("--column", action="append", default=[], metavar="FIELD=COLUMN", help="take a field from this column")
    add("--sheet", help="a workbook's sheet (default: the first that has the columns)")
    add("--encoding", help="a text file's encoding (default: detect it)")
    add("--subset", help="a Hugging Face data set's configuration")
    add("--split", help="a Hugging Face data set's split (default: train)")
    add("--limit", type=_COUNT, metavar="N", help="read only the first N rows")


def _check(parser: Parser) -> None:
    parser.add_argument("--show", type=_COUNT, default=5, metavar="N", help="examples to print (default: 5)")


def _seed(parser: Parser) -> None:
    add = parser.add_argument_group("the seed").add_argument
    add("--instructions", metavar="TEXT", help="the seed prompt (default: made from the signature)")
    add("--program", metavar="MODULE:CLASS", help="your own DSPy program, in place of one dspy.Predict")
    add("--start-from", metavar="ENSEMBLE", help="a run folder or saved ensemble, whose members are the seeds")


def _metric(parser: Parser) -> Callable[..., Any]:
    add = parser.add_argument_group("the task").add_argument
    add("--metric", metavar="MODULE:FUNCTION", help="your own metric (default: chosen from the outputs)")
    add("--score-range", type=float, nargs=2, default=(0, 1), metavar=("WORST", "BEST"), help="of --metric")
    add(
        "--objective",
        type=lambda name: name.replace("_", "-"),
        choices=("mean", "macro-f1", "balanced-accuracy"),
        default="mean",
        help="what the search and the verdict aim at (default: mean, of the metric)",
    )
    add(
        "--miss-cost",
        action="append",
        type=_for_class(_AMOUNT, "fraud=20"),
        default=[],
        metavar="CLASS=N",
        help="missing a row of this class is as bad as N other errors; may be repeated",
    )
    return add


def _task(parser: Parser) -> None:
    add = _metric(parser)
    add("--repeat-tools", action="store_true", help="let several members of --program vote, each calling its tools")
    add(
        "--aggregator",
        default="auto",
        metavar="RULE",
        help="majority, weighted, fieldwise, set, top, median, medoid, select or summary (default: by the outputs)",
    )
    add(
        "--max-answer-cost",
        type=_AMOUNT,
        metavar="X",
        help="an answer's mean tokens as a multiple of the seed's; with --also-model its dollars, which may be below 1",
    )


def _model(parser: Parser) -> None:
    saved = parser.prog.endswith(("predict", "evaluate", "update"))
    add = parser.add_argument_group("the model" + " (default: as saved with the ensemble)" * saved).add_argument
    add(
        "--model",
        metavar="NAME",
        help="a DSPy model name such as openai/gpt-4.1-mini; `local` is a small model on this computer"
        f"{'' if saved else ' (default)'}, and local:PATH any GGUF file or Hub id",
    )
    add(
        "--also-model",
        action="append",
        default=[],
        metavar="NAME",
        help="another that members may run on, with the endpoint and settings of --model; may be repeated",
    )
    add("--endpoint", metavar="URL", help="an OpenAI-style server, such as http://localhost:11434/v1 for Ollama")
    add("--api-key-env", metavar="VARIABLE", help="the variable with the key; an --endpoint gets no key without it")
    add("--adapter", choices=("plain", "xml", "chat", "json"), help="the prompt format (default: plain if local)")
    add("--reply-tokens", type=_COUNT, metavar="N", help="the longest reply")
    add("--temperature", type=_ZERO_UP, metavar="T", help="the sampling temperature")
    add("--context", type=_COUNT, metavar="N", help="of a local model: the most tokens in a prompt and its reply")
    add("--thinking", action=argparse.BooleanOptionalAction, help="let a local model think first (default: no)")
    add("--threads", type=_COUNT, metavar="N", help="requests at a time (default: 16)")


def _evolver(parser: Parser) -> None:
    add = parser.add_argument_group("the evolver, which rewrites the prompts").add_argument
    add("--evolver", metavar="NAME", help="a model name (default: --model)")
    add(
        "--evolver-endpoint",
        metavar="URL",
        help="its server (default: --endpoint); `none` for the model's own provider",
    )
    add("--evolver-api-key-env", metavar="VARIABLE", help="the variable with its key")
    add("--protect", action="append", default=[], metavar="TEXT", help="text of the seed that every prompt must keep")
    add("--max-instruction-chars", type=_COUNT, metavar="N", help="the longest prompt (default: 8,000)")
    add("--guidance", metavar="TEXT", help='told to the evolver in every request, such as "Write in German."')


def _caps(parser: Parser, title: str = "hard caps on this command") -> Callable[..., Any]:
    add = parser.add_argument_group(title).add_argument
    add("--calls", type=_COUNT, metavar="N", help="requests to any model")
    add("--tokens", type=_COUNT, metavar="N", help="input and output tokens")
    add("--dollars", type=_AMOUNT, metavar="X", help="money, at the listed price or --price")
    add("--price", action="append", default=[], metavar="MODEL=IN,OUT", help="dollars per million tokens")
    return add


def _budget(parser: Parser) -> None:
    add = _caps(parser, "hard caps on the search and the held-out scores together, resumptions included")
    add("--rollouts", type=_COUNT, metavar="N", help="runs of one prompt on one row")
    add("--seconds", type=_AMOUNT, metavar="X", help="time")
    add("--auto", choices=("light", "medium", "heavy"), help="a preset size of search (default: light, or the caps)")


def _search(parser: Parser) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--run-dir", metavar="FOLDER", help="for the ensemble, the report and what resuming needs (default: DATA-run)")
    add("--holdout", type=_ZERO_UP, metavar="N", help="a count, a share or 0 (default: a fifth, 200 at most)")
    add("--search-rows", type=_COUNT, metavar="N", help="rows to learn from, at most (default: all not held out)")
    add("--strategy", choices=("racing", "paper"), default="racing", help="default: racing")
    add("--islands", type=_COUNT, default=3, metavar="N", help="members of the vote (default: 3)")
    add("--seed", type=int, default=0, metavar="N", help="for the split and the search (default: 0)")
    add("--ray", nargs="?", const="", metavar="ADDRESS", help="run rollouts on Ray; a local one without an address")


def _ensemble(parser: Parser) -> None:
    parser.add_argument("ensemble", metavar="ENSEMBLE", help="a run folder, or the ensemble.json in it")


def _saved_task(parser: Parser) -> None:
    parser.add_argument("--program", metavar="MODULE:CLASS", help="the program, if the ensemble was made from your own")
    parser.add_argument("--signature", metavar='"IN -> OUT"', help="the fields, if the ensemble was saved from Python")


def _as_saved(parser: Parser) -> None:
    """These options are left open, for `KeptOptions` to fill in."""
    parser.description = f"{parser.description}\n\nAn option that you leave out is as in the search that made ENSEMBLE."
    names = (
        "score_range",
        "objective",
        "miss_cost",
        "repeat_tools",
        "aggregator",
        "protect",
        "strategy",
        "islands",
        "seed",
    )
    parser.set_defaults(**dict.fromkeys(names))


def _promises(parser: Parser) -> None:
    add = parser.add_argument
    add("--precision", type=_SHARE, metavar="P", help="the score that unreviewed answers must reach")
    add(
        "--recall",
        action="append",
        type=_for_class(_SHARE, "fraud=0.95"),
        default=[],
        metavar="CLASS=R",
        help="the share of this class that must be answered rightly or reviewed; may be repeated",
    )


def _threshold(parser: Parser) -> None:
    _ensemble(parser)
    _promises(parser)
    add = parser.add_argument
    add("--stop-at", type=_stop_at, metavar="C", help="as predict will be given it, since it changes the confidences")


def _ensemble_and_data(parser: Parser) -> Callable[..., Any]:
    _ensemble(parser)
    _saved_task(parser)
    parser.add_argument("data", metavar="DATA", help=_DATA)
    return parser.add_argument


def _update(parser: Parser) -> None:
    add = _ensemble_and_data(parser)
    add("--sample", action="store_true", help="the rows are a random sample, and a person has checked every label")
    add("--marked", action="store_true", help="in predict's output, a person has checked every row marked for review")
    add("--rows", metavar="FILE", help="the labelled rows that ENSEMBLE was made from, if its folder lacks them")


def _evaluate(parser: Parser) -> None:
    add = _ensemble_and_data(parser)
    add("-o", "--output", metavar="FILE", help="the report (default: DATA-evaluation.html)")
    add("--overwrite", action="store_true", help="replace a report that evaluate did not write, or that you edited")
    add("--sample", action="store_true", help="DATA is predict's output, and a person has checked every label")
    _promises(parser)
    _serving(parser)


def _predict(parser: Parser) -> None:
    add = _ensemble_and_data(parser)
    add("-o", "--output", metavar="FILE", help="csv, tsv, jsonl, json, xlsx or parquet (default: DATA-labelled)")
    add("--overwrite", action="store_true", help="replace a file that predict did not write, or that you edited")
    _serving(parser)


def _serving(parser: Parser) -> None:
    add = parser.add_argument
    add("--review-below", type=_SHARE, metavar="C", help="mark rows of lower confidence; see `cevolve threshold`")
    add("--stop-at", type=_stop_at, metavar="C", help="ask members in turn until the confidence is C; or never")
    add("--members", type=_COUNT, metavar="N", help="ask only the N strongest members (default: all)")
    add("--lazy", action="store_true", help="stop once the vote is settled: fewer calls, but agreement is a minimum")


def _report(parser: Parser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", help="the folder of a run")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: report.html in that folder")


def _demo(parser: Parser) -> None:
    parser.add_argument("--run-dir", metavar="FOLDER", default="demo-run", help="default: demo-run")
    parser.add_argument("--calls", type=_COUNT, metavar="N", help="the cap on calls (default: 1,500)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the search (default: 0)")
