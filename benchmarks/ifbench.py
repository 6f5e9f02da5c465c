"""The two-stage IFBench program through `compile` and the vote, on a real model under DSPy's default adapter.

python -m benchmarks.ifbench --data-dir DATA --port PORT

The model is the one that benchmarks.torch_lm serves on --port. The same command resumes.
"""

import argparse
import json
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import dspy

from dspy_cevolve import Budget, CEvolve, Consensus, Racing, Run, compare
from dspy_cevolve._util.files import write_text
from programs import ifbench

from .classify.meter import Meter
from .torch_lm.client import served_lm

THREADS = 16
FIGURES = ("score", "interval", "scores", "failures", "calls", "tokens")
EVOLVER = {"temperature": 0.8, "max_tokens": 400}
BE_BRIEF = "Use at most 80 words, unless the prompt asks for more."  # a CPU cannot afford long replies


def seed_program() -> dspy.Module:
    program = ifbench.build()
    for predictor in program.predictors():
        signature = predictor.signature
        predictor.signature = signature.with_instructions(f"{signature.instructions} {BE_BRIEF}")
    return program


def best_three(run: Run, program: dspy.Module) -> Consensus:
    """For a search that returns one member: the vote that it could have served."""
    scored = sorted(run.lineage, key=lambda birth: (birth.examples, birth.score or 0), reverse=True)
    members = tuple(birth.id for birth in scored[:3])
    return Consensus(replace(run, members=members).ensemble(program).members, ifbench.aggregator())


def measure(args: argparse.Namespace, model: dspy.LM) -> dict[str, Any]:
    train, val, test = ifbench.load(args.data_dir, seed=args.seed, sizes=tuple(args.sizes))
    program = seed_program()
    args.work_dir.mkdir(parents=True, exist_ok=True)
    with closing(Meter(model.engine, args.work_dir / "replies.sqlite", args.seed)) as meter:
        lm = model.copy(engine=meter, cache=False)
        optimizer = CEvolve(
            ifbench.metric,
            evolver_lm=lm.copy(**EVOLVER),
            aggregator=ifbench.aggregator(),
            strategy=Racing(max_demos=0),
            protected=[BE_BRIEF],
            budget=Budget(rollouts=args.rollouts),
            task_description=ifbench.DESCRIPTION,
            num_threads=THREADS,
            seed=args.seed,
            log_dir=args.work_dir / "run",
            progress=False,
        )
        with dspy.context(lm=lm):
            ensemble = optimizer.compile(program, trainset=train, valset=val)
            run = ensemble.run
            assert run is not None
            vote = ensemble if len(ensemble.members) > 1 else best_three(run, program)
            programs = {"seed": program, "best member": ensemble.members[0], "vote": vote}
            comparison = compare(programs, test, ifbench.metric, num_threads=THREADS)
    print(run, comparison, sep="\n\n")
    return {
        "model": model.model,
        "settings": {name: getattr(args, name) for name in ("sizes", "rollouts", "max_tokens", "seed")},
        "search": {"spend": asdict(run.spend), "stop_reason": run.stop_reason, "children": len(run.lineage) - 1},
        "members": len(ensemble.members),
        "voters": len(vote.members),
        "test": {row.name: {name: getattr(row, name) for name in FIGURES} for row in comparison.rows},
    }


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True, help="the folder that holds ifbench/")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--sizes", nargs=3, type=int, default=[4, 8, 8], metavar=("TRAIN", "VAL", "TEST"))
    parser.add_argument("--rollouts", type=int, default=72, help="the default pays for two children")
    parser.add_argument("--max-tokens", type=int, default=300, help="of each stage's reply")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work-dir", type=Path, default=Path("runs/ifbench"))
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "ifbench.json")
    return parser.parse_args(argv)


def main() -> None:
    args = parse()
    result = measure(args, served_lm(args.port, max_tokens=args.max_tokens))
    write_text(args.output, json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
