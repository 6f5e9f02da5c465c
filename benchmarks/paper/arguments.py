"""The runner's options."""

import argparse
from collections.abc import Sequence
from pathlib import Path

TASKS = ("hotpotqa", "ifbench", "hover", "math", "gpqa")
METHODS = ("seed", "gepa", "mipro", "alphaevolve", "paper", "racing")
_DESCRIPTION = """\
Rebuild the tables of the C-Evolve paper with your model. The expected cost is printed first, and the same command
resumes.

  python -m benchmarks.paper --model openai/gpt-4.1-mini --full --ablations"""


def _count(text: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"must be a whole number of {least} or more, not {text!r}")
    return int(text)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.paper", description=_DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument_group("what to run").add_argument
    add("--tasks", nargs="+", choices=(*TASKS, "arc", "ifeval"), default=TASKS, help="default: the paper's five")
    add("--methods", nargs="+", choices=METHODS, default=METHODS, help="default: all; seed is always run")
    add("--ablations", action="store_true", help="add Tables 4, 5, 9 and 10: five more searches on IFBench")
    add("--seeds", nargs="+", type=int, default=[0], help="of the searches (default: 0)")

    group = parser.add_argument_group("model")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--model", help="a DSPy model name, local, or local:HUB_ID; it also evolves and aggregates")
    add("--port", type=_count, help="of benchmarks.torch_lm, in place of --model; replies are kept in --out")
    add = group.add_argument
    add("--evolver-port", type=_count, help="of another such model, which writes every method's prompts")
    add("--evolver-tokens", type=_count, default=300, help="of a served evolver's reply (default: 300)")
    add("--endpoint", metavar="URL", help="an OpenAI-style server, such as http://localhost:30000/v1")
    add("--api-key-env", metavar="NAME", help="the environment variable that holds the key")
    add("--adapter", choices=("xml", "chat", "json", "plain"), help="default: xml, or plain for a local model")
    add("--temperature", type=float, default=1.0, help="default: 1, as in the paper")
    add("--max-tokens", type=_count, default=4096, help="default: 4096, as in the paper")
    add("--price", action="append", default=[], metavar="MODEL=IN,OUT", help="dollars per million tokens")

    group = parser.add_argument_group("budget of each search")
    add = group.add_mutually_exclusive_group().add_argument
    add("--rollouts", type=_count, help="default: 6000")
    add("--calls", type=_count, help="model calls of every kind, in place of rollouts")
    group.add_argument("--full", action="store_true", help="paper, alphaevolve and the ablations get 100,000 rollouts")

    add = parser.add_argument_group("data").add_argument
    add("--data-dir", type=Path, help="read files from here, not from the Hugging Face Hub")
    add("--sizes", nargs=3, type=_count, metavar=("FEEDBACK", "METRIC", "TEST"), help="default: the paper's")
    add("--training-rows", action="store_true", help="score on further training rows, and leave the test set unseen")
    add("--split-seed", type=int, default=0, help="of the splits and of the order of options (default: 0)")
    add("--level-size", type=lambda text: _count(text, 0), help="MATH problems a level (default: as TEST; 0: skip)")
    add("--passage-chars", type=_count, help="cut each retrieved passage, for a short context")
    add("--math-verify", action="store_true", help="score MATH by equivalence, not by string match")

    add = parser.add_argument_group("running").add_argument
    add("--out", type=Path, default=Path("runs/paper"), help="stored runs and results (default: runs/paper)")
    add("--threads", type=_count, default=16, help="requests at a time (default: 16)")
    add("--ray", nargs="?", const="", metavar="ADDRESS", help="run C-Evolve's rollouts on Ray; no address: local")
    add("--yes", action="store_true", help="go on after the cost without asking")
    return parser.parse_args(argv)
