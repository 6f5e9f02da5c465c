"""The report: one HTML file with its figures, styles and script inside."""

import base64
import hashlib
import json
import os
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from .._util.extras import require
from .._util.files import write_text
from .._util.text import clip
from ..comparison.verdict import SEED, VOTE, with_verdict
from ..errors import ConfigError
from ..spend import Spend, money
from ..store.record import RunRecord
from . import answers, contributions, serving, wording
from .canvas import check_run, inline_svg, island_name
from .diversity import plot_diversity
from .evidence import Comparison, calibration_of, held_out, verdict_on
from .fitness import plot_fitness
from .individuals import Individual, individuals_of, prompts_of
from .lineage import plot_lineage
from .plots import plot_agreement

_PLOTS = {"lineage": plot_lineage, "fitness": plot_fitness, "diversity": plot_diversity, "agreement": plot_agreement}
_FILTERS = ("count_of", "duration", "fields", "per_thousand", "percent", "points", "price", "setting", "whole")


def write_report(
    run: RunRecord,
    path: str | os.PathLike[str],
    *,
    holdout: Any = None,
    load_code: str | None = None,
    command: str | None = None,
) -> Path:
    """Write the report of a finished or live run to `path`, and return that path. The page needs no network.

        write_report(ensemble.run, "report.html")

    The page shows the run's verdict. To judge on other examples instead, pass as `holdout` the result of `compare`, or
    its `to_dict()`, for `{"seed": program, "best member": ensemble.members[0], "vote": ensemble}`.
    `load_code` replaces the page's code for loading the result, and should leave it in a variable named `ensemble`.
    `command` is a `cevolve predict` line that serves it, to which the page adds the options of each way to serve.
    The page quotes your examples, so share it as you would share them.
    """
    check_run(run)
    target = Path(path)
    if target.is_dir():
        raise ConfigError(f"{target} is a folder; give the report a file name, such as {target / 'report.html'}.")
    page = render(run, holdout, load_code=load_code, command=command)
    try:
        write_text(target, page)
    except OSError as error:
        raise ConfigError(f"Cannot write the report to {target} ({error.strerror}); choose another path.") from error
    return target


def render(
    run: RunRecord,
    holdout: Any = None,
    *,
    load_code: str | None = None,
    command: str | None = None,
    in_notebook: bool = False,
) -> str:
    template, script = _environment(require("jinja2", "report")).get_template("report.html"), _asset("report.js")
    run = with_verdict(run)
    comparison = held_out(run, holdout)
    verdict = verdict_on(comparison, run) if comparison and holdout is not None else run.verdict
    judged = answers.review(run, comparison, SEED if verdict and verdict.deploy == "seed" else VOTE)
    individuals = individuals_of(run)
    names = [one.name for one in individuals.values()]
    page: str = template.render(
        **_deployed(run, individuals),
        run=run,
        verdict=verdict,
        is_own=holdout is None,
        answers=judged,
        load_code=load_code or serving.default_load_code(run),
        command=command,
        spending=_spending(run, comparison, is_own=holdout is None),
        individuals=list(individuals.values()),
        figure=lambda name: inline_svg(name, partial(_PLOTS[name], run), names),
        in_notebook=in_notebook,
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace").decode()  # a model's reply may hold half a surrogate pair


def _deployed(run: RunRecord, individuals: dict[str, Individual]) -> dict[str, Any]:
    """What the page says of the ensemble that the run serves. A comparison that the user passed does not change it."""
    plan, calibration = run.deployed(), calibration_of(run)
    members = [individuals[name] for name in plan.members if name in individuals]
    ways, parts, learnt, classes = [], [], [], {}
    if run.verdict and calibration:
        ways = serving.ways_to_serve(run, run.verdict, calibration)
        parts = contributions.parts_of_the_vote(calibration, members)
        learnt = contributions.what_the_rule_has_learnt(run, calibration, members)
        classes = answers.served_classes(calibration, *serving.as_saved(run))
    elif run.verdict:
        ways = [serving.Way(serving.deployed_name(run.verdict), run.verdict.deployed)]
    return {
        "calibration": calibration,
        "ways": ways,
        "precisions": serving.precisions_of(ways),
        "usual": serving.usual_precision(ways),
        "parts": [*parts, *contributions.parts_of_demos(list(individuals.values()), members)],
        "learnt": learnt,
        "served_classes": classes,
        "members": [(one, prompts_of(plan, seat, one.birth)) for seat, one in enumerate(members)],
    }


def _spending(run: RunRecord, comparison: Comparison | None, is_own: bool) -> dict[str, Spend]:
    """By what it was spent on, with the total last."""
    rows = {"The search": run.spend - run.test_spend}
    if run.test_spend.calls:
        rows["The held-out examples"] = run.test_spend
    if comparison and not (is_own and run.test_spend.calls):
        spent = Spend(**comparison.get("spend", {}))
        for row in () if "spend" in comparison else {id(row): row for row in comparison["rows"].values()}.values():
            amounts = {name: row.get(name, 0) for name in ("calls", "tokens", "dollars")}
            unpriced = amounts["calls"] if run.spend.unpriced_calls and not amounts["dollars"] else 0
            spent += Spend(**amounts, unpriced_calls=unpriced) * len(row["scores"])
        rows["Held-out examples, outside the run's budget"] = spent
    return {**rows, "Total": sum(rows.values(), Spend())}


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


@cache
def _environment(jinja: Any) -> Any:
    environment = jinja.Environment(
        loader=jinja.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({name: getattr(wording, name) for name in _FILTERS})
    environment.filters.update(clip=clip, island=island_name, money=money)
    environment.filters["json"] = partial(json.dumps, indent=2, ensure_ascii=False)
    return environment
