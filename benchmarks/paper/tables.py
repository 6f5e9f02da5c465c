"""The paper's tables in Markdown, each beside its published figures."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from dspy_cevolve.spend import Spend

from . import published
from .markdown import dollars, table
from .summary import Record, agreement_cases, figure

Summary = dict[str, dict[str, Any]]
Section = tuple[str, Sequence[str], Sequence[Sequence[object]]]

TITLES = {
    "hotpotqa": "HotpotQA",
    "ifbench": "IFBench",
    "hover": "HoVer",
    "math": "MATH",
    "gpqa": "GPQA",
    "arc": "ARC",
    "ifeval": "IFEval",
}
LINES = {
    "seed": "Seed",
    "gepa": "GEPA",
    "mipro": "MIPROv2",
    "better-baseline": "The better of GEPA and MIPROv2",
    "alphaevolve": "AlphaEvolve",
    "alphaevolve-voted": "AlphaEvolve, voted",
    "paper": "C-Evolve (Paper)",
    "racing": "C-Evolve (Racing)",
    "racing-best": "Its best member",
}
_ISLANDS = ["Island 1", "Island 2", "Island 3", "Vote"]
_NOTE = (
    "Scores are percentages on the test set, averaged over the seeds. Brackets hold a 95% interval over the examples, "
    "which leaves out the variation between searches: see the scores by seed. Published figures are the paper's, for "
    "Qwen3-8B unless marked, and were made with other prompts, samples and budgets."
)


def render(results: dict[str, Any]) -> str:
    records, model = results["trials"], results["model"]
    sizes = "; ".join(
        f"{TITLES[name]} {' / '.join(map(str, task['sizes']))}" for name, task in results["tasks"].items()
    )
    caps = dict.fromkeys(
        f"{record['method']} {amount:,} {unit}" for record in records for unit, amount in record["budget"].items()
    )
    facts = [
        f"- Model: `{model['name']}`, temperature {model['temperature']}, up to {model['max_tokens']} tokens a reply.",
        f"- Evolver: {model['evolver'] or 'the same'}.",
        f"- Feedback / metric / test examples: {sizes}.",
        *["- **The test examples here are training rows.**"] * results["training_rows"],
        f"- Seeds: {', '.join(map(str, dict.fromkeys(record['seed'] for record in records)))}.",
        f"- Budgets: {'; '.join(caps) or 'none'}.",
    ]
    return "\n\n".join(["# C-Evolve's tables", "\n".join(facts), render_tables(results)]) + "\n"


def render_tables(results: dict[str, Any]) -> str:
    summary, records = results["summary"], results["trials"]
    sections = [
        *_table_1(summary),
        *_leads(results["leads"], list(summary)),
        *_details(summary),
        *_islands(records),
        *_levels(records),
        *_timing(summary),
        *_agreement(records),
        *_ablations(summary),
    ]
    sections.sort(key=lambda section: int(section[0].partition(":")[0].split()[1]))
    return "\n\n".join([_NOTE, *(f"## {title}\n\n{table(header, rows)}" for title, header, rows in sections if rows)])


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def _cell(one: dict[str, Any] | None, sign: str = "") -> str:
    if one is None:
        return "-"
    return "{:{s}.1f} [{:{s}.1f}, {:{s}.1f}]".format(*(100 * x for x in (one["score"], *one["interval"])), s=sign)


def _listed(figures: Sequence[float] | None) -> str:
    return " / ".join(f"{number:g}" for number in figures) if figures else "-"


def _table_1(summary: Summary) -> Iterator[Section]:
    rows = []
    for name, label in LINES.items():
        if any(name in lines for lines in summary.values()):
            cells = [lines.get(name) for lines in summary.values()]
            gains = [one["gain"]["score"] for one in cells if one and one["gain"]]
            rows.append([label, *map(_cell, cells), f"{100 * fmean(gains):+.1f}" if gains else "-"])
    for model, methods in published.TABLE_1.items():
        for name, figures in methods.items():
            scores, seed = (dict(zip(published.TASKS, one, strict=True)) for one in (figures, methods["seed"]))
            if gains := [score - (seed[task] or 0) for task in summary if (score := scores.get(task))]:
                label = f"Published, {model}: {LINES[name].removesuffix(' (Paper)')}"
                shown = [f"{score:.2f}" if (score := scores.get(task)) else "-" for task in summary]
                rows.append([label, *shown, "-" if name == "seed" else f"{fmean(gains):+.1f}"])
    yield "Table 1: scores", ["Method", *(TITLES[task] for task in summary), "Mean gain"], rows


def _leads(leads: Summary, tasks: Sequence[str]) -> Iterator[Section]:
    rows = [
        [
            LINES[name],
            *(_cell(leads[name].get(task), "+") for task in (*tasks, "pooled")),
            "{:,.0f} against {:,.0f}".format(*leads[name]["pooled"]["tokens"]),
        ]
        for name in LINES
        if name in leads
    ]
    header = ["Over", *(TITLES[task] for task in tasks), "Pooled", "Tokens an answer"]
    yield "Table 1: the paired lead of Racing", header, rows


def _details(summary: Summary) -> Iterator[Section]:
    lines = [(TITLES[task], LINES.get(name, name), one) for task in summary for name, one in summary[task].items()]
    scores, spend = [], []
    for task, label, one in lines:
        other = [f"{kind}: {_cell(score)}" for kind, score in one["other"].items()]
        if sizes := one["documents"]:
            other.append(f"{sizes['union']:.1f} pages against {sizes['majority']:.1f}")
        by_seed, members = ", ".join(map(_percent, one["by_seed"])), ", ".join(map(str, one["members"]))
        scores.append(
            [task, label, _cell(one["gain"], "+"), by_seed, members, one["failures"], "; ".join(other) or "-"]
        )
        search, answer = Spend(**one["search"]), Spend(**one["per_answer"])
        amounts = [f"{amount:,.0f}" for amount in (search.rollouts, search.calls, search.tokens)]
        stopped = ", ".join(one["stop_reasons"]) or "-"
        spend.append([task, label, *amounts, dollars(search), stopped, f"{answer.calls:.1f}", f"{answer.tokens:,.0f}"])
    header = ["Task", "Method", "Paired gain on the seed", "By seed", "Members", "Failed answers", "Other measures"]
    yield "Table 1: in detail", header, scores
    header = ["Task", "Method", "Rollouts", "Calls", "Tokens", "Dollars", "Stop", "Calls an answer", "Tokens an answer"]
    yield "Table 1: spend of one search", header, spend


def _island_cells(islands: Sequence[dict[str, Any]]) -> list[str]:
    """A search that ran no iteration has no islands."""
    columns = [[fmean(one["each"][index]) for one in islands if one["each"]] for index in range(3)]
    alone = [_percent(fmean(column) if column else None) for column in columns]
    return [*alone, _cell(figure([one["vote"] for one in islands]))]


def _islands(records: Sequence[Record]) -> Iterator[Section]:
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for record in records:
        if "islands" in record:
            groups.setdefault((record["task"], record["method"]), []).append(record["islands"])
    rows = []
    for (task, method), islands in groups.items():
        paper = published.TABLE_2[method] if task == "ifbench" else None
        voters = ", ".join(str(one["voters"]) for one in islands)
        rows.append([TITLES[task], LINES[method], *_island_cells(islands), voters, _listed(paper)])
    yield "Table 2: each island's fittest, and their vote", ["Task", "Method", *_ISLANDS, "Voters", "Published"], rows


def _by_level(records: Sequence[Record]) -> dict[str, list[dict[str, Any]]]:
    levels: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        for level, islands in record.get("levels", {}).items():
            levels.setdefault(level, []).append(islands)
    return levels


def _levels(records: Sequence[Record]) -> Iterator[Section]:
    rows = [
        [level, len(islands[0]["vote"]), *_island_cells(islands), _listed(published.TABLE_3[level])]
        for level, islands in _by_level(records).items()
    ]
    yield "Table 3: MATH by level", ["Level", "Problems", *_ISLANDS, "Published"], rows


def _timing(summary: Summary) -> Iterator[Section]:
    rows = []
    for task, lines in summary.items():
        for name in ("alphaevolve", "paper"):
            if (one := lines.get(name)) and one["iterations"]:
                minutes, seconds = one["search"]["seconds"] / 60 / one["iterations"], one["per_answer"]["seconds"]
                paper = _listed(published.TABLE_6[name] if task == "gpqa" else None)
                rows.append([TITLES[task], LINES[name], f"{minutes:.2f}", f"{seconds:.2f}", _cell(one), paper])
    yield "Table 6: time", ["Task", "Method", "Minutes an iteration", "Seconds an answer", "Score", "Published"], rows


def _agreement(records: Sequence[Record]) -> Iterator[Section]:
    cases = agreement_cases(_by_level(records).get("5", []))
    rows = [[name, *map(_percent, figures), _listed(published.TABLE_8[name])] for name, figures in cases.items()]
    yield "Table 8: agreement on MATH level 5", ["Case", "Share", "Strongest member", "Vote", "Published"], rows


def _ablations(summary: Summary) -> Iterator[Section]:
    lines = summary.get("ifbench", {})
    for title, variants in published.ABLATIONS.items():
        if variants[0][0] in lines:
            rows = [[label, _cell(lines.get(name)), score] for name, label, score in variants]
            yield f"{title}, on IFBench", ["Variant", "Score", "Published"], rows
