"""The entry point: picks the command, and turns errors into a message and an exit code."""

import os
import shlex
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from .._util.signals import interruptible
from ..errors import BudgetError, CEvolveError, ProviderError
from .arguments import Parser, build_parser
from .console import Console, Result
from .data.table import DataError
from .logs import logs_as_remarks

_OPTIONS = {"call": "command", "score_range": "--score-range WORST BEST", "task_lms": "--also-model"}
_FOLDER_OPTIONS = {  # that set the working folder
    **dict.fromkeys(("optimize", "update", "demo"), "--run-dir"),
    **dict.fromkeys(("predict", "evaluate"), "--output"),
}
_MODEL_OPTIONS = "--model and --endpoint say which model is asked. An --endpoint is sent a key only with --api-key-env."
_TOO_SMALL = (
    "--{0} is too small to score even the seed prompt. The least that would do is --{0} {1}, and a useful search "
    "takes five times that or more. See also --search-rows."
)


def main(argv: Sequence[str] | None = None) -> int:
    words, args = list(sys.argv[1:] if argv is None else argv), Namespace(command=None)
    console = Console(as_json="--json" in words, quiet="--quiet" in words)
    try:
        parser = build_parser()
        parser.parse_args(words, args)
        return console.result(_run(parser, args, console))
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Exception, KeyboardInterrupt) as error:
        if "--debug" in words:
            traceback.print_exc()
        return console.failure(type(error).__name__, *_explain(error, args))


def _run(parser: Parser, args: Namespace, console: Console) -> Result:
    if args.version:
        return Result([f"cevolve {import_module('importlib.metadata').version('dspy-cevolve')}"], {})
    if args.command is None:
        return Result([parser.format_help().rstrip()], {}, exit_code=2)
    # Commands are imported on demand, because most need DSPy. A user's program may print; the result stays clean.
    with interruptible(), redirect_stdout(sys.stderr), logs_as_remarks(console, args.debug):
        return import_module(f".commands.{args.command}", __package__).run(args, console)


def _explain(error: BaseException, args: Namespace) -> tuple[str, int]:
    """The message in terms of the command's options, and the exit code."""
    options = {**_OPTIONS, "log_dir": _FOLDER_OPTIONS.get(args.command, "folder")}
    if isinstance(error, KeyboardInterrupt):
        return str(error) or "Interrupted.", 130
    if isinstance(error, ProviderError):
        return f"{error.message(options)}\n{_MODEL_OPTIONS}", 3
    if isinstance(error, DataError):
        return f"{error.file or args.data}: {error}", 2
    if isinstance(error, BudgetError) and (model := error.unpriced_model):
        price = shlex.quote(f"{model}=IN,OUT")
        return f"--dollars and --also-model need {model}'s price, in dollars per million tokens: --price {price}", 2
    if isinstance(error, BudgetError) and error.too_small:
        return _TOO_SMALL.format(*error.too_small), 2
    if isinstance(error, CEvolveError):
        return error.message(options), 2
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.", 2
    return f"Unexpected {type(error).__name__}: {error}\nRun the command again with --debug for the traceback.", 1
