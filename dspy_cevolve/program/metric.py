"""The one place that calls a user's metric and turns its result into a score and feedback."""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import dspy
import numpy as np

from .._util.text import clip, show_fields
from ..errors import ConfigError, MetricError
from .invoke import run_coroutine

_ROUNDING = 1e-6  # a cosine or an F1 may pass its bound by this share of the range


@dataclass(frozen=True)
class Grade:
    score: float  # on 0 to 1
    feedback: str = ""


class Metric:
    """A metric of two, three or five arguments; a function, a `partial` or a `dspy.Module`; sync or async."""

    def __init__(self, metric: Callable[..., Any], score_range: tuple[float, float] = (0, 1)) -> None:
        if not callable(metric):
            raise ConfigError(f"metric must be a function (example, prediction) -> score, not {metric!r}.")
        self.metric = metric
        named = getattr(metric, "func", metric)
        self.name = getattr(named, "__name__", type(named).__name__)
        self.worst, self.best = _checked_range(score_range)
        self._async_module = isinstance(metric, dspy.Module) and not hasattr(type(metric), "forward")
        signature = _signature(metric, self._async_module)
        arities = [count for count in (2, 3, 5) if _binds(signature, count)]
        if not arities:
            raise ConfigError(
                f"The metric {self.name} must take (example, prediction), (example, prediction, trace=None) or "
                f"GEPA's five arguments, but its parameters are {signature}."
            )
        self._arity = arities[0]
        names = list(signature.parameters) if signature else []
        # Five positions alone do not show GEPA's shape: (gold, pred, trace=None, frac=1.0, strict=False) has five too.
        self.advises_predictors = 5 in arities and (arities == [5] or "pred_name" in names[3:4])

    def grade(self, example: dspy.Example, prediction: dspy.Prediction) -> Grade:
        """The score for fitness. `trace` is None, since many metrics turn pass/fail when it is not."""
        result = self._call(example, prediction, *[None] * (self._arity - 2))
        value, feedback = _split(result)
        return Grade(self._scaled(value, result, example), feedback)

    def advise(self, example: dspy.Example, prediction: dspy.Prediction, trace: list, name: str, step: tuple) -> str:
        """A GEPA-style metric's feedback for one predictor."""
        return _split(self._call(example, prediction, trace, name, [step]))[1]

    def _call(self, *arguments: Any) -> Any:
        metric: Any = self.metric
        result = metric.acall(*arguments) if self._async_module else metric(*arguments)
        return run_coroutine(result) if inspect.iscoroutine(result) else result

    def _scaled(self, value: Any, result: Any, example: dspy.Example) -> float:
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if not isinstance(value, numbers.Real | np.bool_ | Decimal) or not math.isfinite(value):
            raise MetricError(
                f"The metric {self.name} returned {clip(repr(result), 200)} for the example {_quoted(example)}. "
                "Return a finite number, a bool, or dspy.Prediction(score=..., feedback=...)."
            )
        scaled = (float(value) - self.worst) / (self.best - self.worst)
        if not -_ROUNDING <= scaled <= 1 + _ROUNDING:
            raise MetricError(
                f"The metric {self.name} returned {value} for the example {_quoted(example)}, outside "
                f"score_range=({self.worst:g}, {self.best:g}).",
                "Pass $score_range for this metric.",
            )
        # Rounded, so that the same scores on another range break ties in the same way.
        return round(min(1.0, max(0.0, scaled)), 10)


def _quoted(example: dspy.Example) -> str:
    return "{" + clip(show_fields(example, separator=", "), 300) + "}"


def _checked_range(score_range: Any) -> tuple[float, float]:
    try:
        worst, best = (float(bound) for bound in score_range)
    except (TypeError, ValueError):
        worst = best = math.nan
    if not math.isfinite(worst - best) or worst == best:
        raise ConfigError(f"score_range must be two different finite numbers, (worst, best), not {score_range!r}.")
    return worst, best


def _signature(metric: Any, async_module: bool) -> inspect.Signature | None:
    if isinstance(metric, dspy.Module):
        # Looked up on the class: DSPy warns whenever `forward` is read from an instance.
        metric = getattr(type(metric), "aforward" if async_module else "forward").__get__(metric)
    try:
        return inspect.signature(metric)
    except (TypeError, ValueError):
        return None


def _binds(signature: inspect.Signature | None, count: int) -> bool:
    try:
        return signature is None or bool(signature.bind(*[None] * count))
    except TypeError:
        return False


def _split(result: Any) -> tuple[Any, str]:
    if isinstance(result, Mapping | dspy.Example):
        feedback = result.get("feedback")
        return result.get("score"), "" if feedback is None else str(feedback)
    return result, ""
