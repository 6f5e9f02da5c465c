"""The results as Markdown tables."""

from typing import Any

from ..paper.markdown import table
from .measure import CALL_LIMITS, PRECISIONS, SEND_BELOW

Sets = dict[str, dict[str, Any]]


def render(sets: Sets) -> str:
    return "\n\n".join(part(sets) for part in (_accuracy, _confidence, _thresholds, _early_stops, _cascades))


def _level(figure: list[float]) -> str:
    return f"{100 * figure[0]:.1f}"


def _change(figure: list[float]) -> str:
    return f"{100 * figure[0]:+.2f} ± {100 * figure[1]:.2f}"


def _accuracy(sets: Sets) -> str:
    rows = []
    for name, result in sets.items():
        means = result["means"]
        levels = [_level(means[key]) for key in ("best single", "majority", "weighted")]
        changes = [_change(means[key]) for key in ("over best single", "over majority")]
        rows.append([f"`{name}`", str(result["draws"]), *levels, *changes])
    return table(["Set", "Draws", "Best single", "Majority", "Weighted", "Over best single", "Over majority"], rows)


def _confidence(sets: Sets) -> str:
    rows = []
    for name, result in sets.items():
        means, counts = result["means"], result["thresholds"].values()
        met, returned = (sum(count[key] for count in counts) for key in ("met", "returned"))
        rows.append(
            [
                f"`{name}`",
                f"{100 * result['calibration error']['full']:.1f}",
                _level(means["error of one draw"]),
                f"{100 * (means['expected'][0] - means['weighted'][0]):+.1f}",
                f"{met} of {returned}",
            ]
        )
    return table(["Set", "Error, all draws", "Error, one draw", "Expected minus held-out", "Thresholds met"], rows)


def _thresholds(sets: Sets) -> str:
    rows = []
    for precision in PRECISIONS:
        counts = [result["thresholds"][str(precision)] for result in sets.values()]
        met, returned, above = (sum(count[key] for count in counts) for key in ("met", "returned", "rows above"))
        shares = [f"{part / returned:.1%}" if returned else "" for part in (met, above)]
        rows.append([str(precision), f"{returned} of {sum(result['draws'] for result in sets.values())}", *shares])
    return table(["Precision", "Returned", "Met on held-out rows", "Rows above the threshold"], rows)


def _early_stops(sets: Sets) -> str:
    rows = []
    for name, result in sets.items():
        means = result["means"]
        for way in (*(f"within {limit}" for limit in CALL_LIMITS), "lazy"):
            if gain := means.get(f"{way}: gain"):
                kept = f"{gain[0] / means['over best single'][0]:.0%}"
                error = f"{100 * result['calibration error'][way]:.1f}"
                rows.append([f"`{name}`", way, f"{means[f'{way}: calls'][0]:.2f}", _change(gain), kept, error])
    return table(["Set", "Serving", "Calls", "Over best single", "Share of the full gain", "Error, all draws"], rows)


def _cascades(sets: Sets) -> str:
    rows = []
    for name, result in sets.items():
        means = result["means"]
        if "stronger" in means:
            rows.append([f"`{name}`", "none", "0.0", _level(means["weighted"]), ""])
            for limit in SEND_BELOW:
                cells = [_level(means[f"below {limit}: {key}"]) for key in ("sent", "accuracy", "at random")]
                rows.append(["", f"below {limit}", *cells])
            rows.append(["", "all", "100.0", _level(means["stronger"]), ""])
    return table(["Set", "Sent on", "Share sent", "Accuracy", "If sent at random"], rows)
