"""Rules by name, and their saved form."""

import copy
from collections.abc import Mapping
from typing import Any

from ..errors import ConfigError, StoreError
from .asking import check_lm
from .custom import Custom
from .fieldwise import Fieldwise
from .majority import BUILT_IN_KEYS, Majority
from .median import Median
from .medoid import Medoid
from .rule import Fields, Rule, field_names
from .select import Select
from .setvote import SetVote, TopItems
from .summary import Summary
from .weighted import Weighted

RULES: dict[str, type[Rule]] = {
    rule.name: rule for rule in (Majority, SetVote, Median, Medoid, Select, Summary, Weighted, Fieldwise, TopItems)
}


def as_rule(aggregator: Any, types: Mapping[str, Any] | None = None) -> Rule:
    """A built-in rule itself, and anything else wrapped as one. This is the only test of an aggregator's type.

    The rule is given the `types` of the output fields, if any are passed.
    """
    kind = type(aggregator)
    if not (kind in (*RULES.values(), Custom) or (issubclass(kind, Weighted) and not _overrides(kind))):
        return Custom(aggregator, types)
    if types is not None:
        aggregator.types = dict(types)
    return aggregator


def _overrides(kind: type) -> list[str]:
    """What a subclass of `Weighted` changes about the vote."""
    own = {name for base in kind.__mro__ if base not in Weighted.__mro__ for name in vars(base)}
    return sorted(name for name in own if hasattr(Weighted, name) and (name == "__call__" or name[:2] != "__"))


def resolve_rule(
    spec: Any, *, fields: Fields = None, lm: Any = None, types: Mapping[str, Any] | None = None, **settings: Any
) -> Any:
    """The callable for a name, a rule or a user's function.

    A rule is copied without what it has learned. It keeps the settings that it was given, and takes the others from
    the arguments. A function cannot hold `types`: pass those to `as_rule`.
    """
    if isinstance(spec, type) and spec in RULES.values():
        spec = spec.name  # type: ignore[attr-defined]
    if isinstance(spec, str) and spec in RULES:
        spec = RULES[spec](**{name: value for name, value in settings.items() if name in RULES[spec].options})
    if isinstance(spec, Weighted) and (changed := _overrides(type(spec))):
        raise ConfigError(
            f"{type(spec).__name__} overrides {', '.join(changed)}, and a subclass of Weighted that changes the vote "
            "is not supported: calibration would measure another vote than it serves. Use Weighted(key=...) to "
            "change which answers are equal, or pass a function (inputs, predictions) -> Prediction."
        )
    if isinstance(spec, Rule):
        rule = copy.copy(spec)
        vars(rule).pop("trust", None)
        rule.fields = rule.fields or field_names(fields)
        rule.adopt(settings)
        if types is not None:
            rule.types = dict(types)
        if rule.uses_model and rule.lm is None:
            rule.lm = check_lm(lm)
        return rule
    if callable(spec) and not isinstance(spec, type):
        return spec
    raise ConfigError(
        f"aggregator must be one of {', '.join(map(repr, RULES))}, or a function (inputs, predictions) -> Prediction; "
        f"got {spec!r}."
    )


def dump_rule(aggregator: Any) -> dict[str, Any]:
    return as_rule(aggregator).dump()


def needs_code(state: dict[str, Any]) -> bool:
    return state.get("name") == "custom" or ("key" in state and state["key"] not in BUILT_IN_KEYS)


def load_rule(state: dict[str, Any], supplied: Any = None) -> Any:
    """The rule that `dump_rule` described. `supplied` replaces it, and takes the saved settings that it leaves open."""
    settings = {name: value for name, value in state.items() if name in ("fields", *Majority.options)}
    if supplied is not None:
        return resolve_rule(supplied, **settings)
    name = state.get("name")
    if name == "custom":
        raise _code_needed(state["function"])
    if name not in RULES:
        raise StoreError(f"The saved aggregator {name!r} is not one that this version knows.")
    kind = RULES[name]
    if needs_code(state):
        skips = ", skip_empty=True" if state.get("skip_empty") else ""
        raise _code_needed(f"{kind.__name__}(key={state['key']}{skips})")
    arguments = {option: state[option] for option in ("fields", *kind.options) if option in state}
    if "key" in state:
        arguments["key"] = BUILT_IN_KEYS[state["key"]]
    return kind(**arguments)


def _code_needed(wanted: str) -> ConfigError:
    return ConfigError(f"The ensemble votes with your own code, which is not saved. Pass aggregator={wanted}.")
