"""`cevolve threshold`: the confidence below which a person has to review, for a wanted precision."""

import math
import shlex
from argparse import Namespace
from typing import Any

import numpy as np

from ...errors import ConfigError
from ...store.upgrade import upgraded_ensemble
from ...voting import serialization
from ...voting.calibration import Calibration
from ...voting.plan import stopping
from ...voting.threshold import rows_needed
from ..console import Console, Result
from ..task.predict_config import ensemble_path, read_config, uncalibrated


def run(args: Namespace, console: Console) -> Result:
    if args.precision is None and not args.recall:
        raise ConfigError("Say what must hold: --precision 0.9, --recall fraud=0.95, or both.")
    path = ensemble_path(args.ensemble)
    config = read_config(path)
    with serialization.loading(path):
        state = upgraded_ensemble(serialization.read(path))
        calibration = Calibration.load(state["calibration"]) if state["calibration"] else None
        stop_at, min_votes = stopping(state["stop_at"], state["lazy"]), int(state["min_votes"])
    if calibration is None:
        raise uncalibrated(path)
    options = config.predict_options() if config else ""
    ensemble, stop_option = shlex.quote(args.ensemble), ""
    if args.stop_at == math.inf:
        stop_at, stop_option = None, " --stop-at never"
    elif args.stop_at is not None:
        stop_at, stop_option = args.stop_at, f" --stop-at {args.stop_at}"
    recall = dict(args.recall)
    threshold = calibration.threshold(args.precision, stop_at, min_votes, recall)
    tradeoffs = calibration.tradeoffs(stop_at, min_votes)
    highest = calibration.highest_precision(stop_at, min_votes)
    data: dict[str, Any] = {
        "precision": args.precision,
        "recall": recall,
        "threshold": threshold,
        "highest_precision": highest,
        "reviewed": None,
        "examples": calibration.examples,
        "stop_at": stop_at,
        "tradeoffs": [{**vars(row), "threshold": row.threshold(args.precision, recall=recall)} for row in tradeoffs],
    }
    sizes = {name: int(calibration.rows_of(name).sum()) for name in recall}
    if short := [name for name in recall if sizes[name] < rows_needed(recall[name])]:
        lines = [
            f"The {sizes[name]:,} calibration rows of {name} cannot show a recall of {recall[name]:.1%}, which takes "
            f"{rows_needed(recall[name]):,} or more."
            for name in short
        ]
        lines.append(f"To add rows, label a random sample and run: cevolve update {ensemble} MORE.csv --sample")
    elif threshold is None:
        lines = [
            f"The {calibration.examples:,} calibration rows cannot show a precision of {args.precision:.1%} at any "
            f"confidence. The most that they show is --precision {highest:g}.",
            "For more, optimize with a stronger model, or with a larger --holdout: only rows that the search did not "
            "use can show a precision.",
            f"Next: cevolve threshold {ensemble}{stop_option} --precision {highest:g}",
        ]
    else:
        served = calibration.served(stop_at, min_votes)
        accepted = served.confidences >= threshold
        weights = np.array(calibration.weights or [1.0] * calibration.examples)
        data["reviewed"] = float(np.average(~accepted, weights=weights))
        said = f"{accepted.sum():,} of the {calibration.examples:,} calibration rows reach a confidence of {threshold}"
        if args.precision is not None and accepted.any():
            score = np.average(served.rights, weights=weights * accepted)
            said += (
                f", and they score {score:.1%}. Allowing for chance, such answers score at least {args.precision:.1%}"
            )
        for name, share in recall.items():
            missed = (calibration.rows_of(name) & accepted & (served.rights < 1)).sum()
            said += (
                f". Of the {sizes[name]:,} rows of {name}, {missed:,} would be missed. Allowing for chance, at least "
                f"{share:.1%} are answered rightly or reviewed"
            )
        lines = [
            f"{said}. About {data['reviewed']:.0%} of rows would be reviewed.",
            f"Next: cevolve predict {ensemble} NEW.csv{options}{stop_option} --review-below {threshold}",
        ]
    if len(tradeoffs) > 1:
        lines += ["", "Ways to serve it (--stop-at):", str(tradeoffs)]
    return Result(lines, data)
