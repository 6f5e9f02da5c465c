"""The models that a saved ensemble names, and the LMs that stand for them after loading."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dspy

from .._util.values import decode, encode
from ..aggregators import Rule
from ..errors import ConfigError, StoreError
from ..program.copying import all_predictors
from .settings import request_settings, with_saved

logger = logging.getLogger(__name__)
Model = dict[str, Any]  # the `name` and `settings` of an LM


def describe(lm: Any) -> Model | None:
    if lm is None:
        return None
    settings = {name: value for name, value in request_settings(lm.kwargs).items() if value is not None}
    return {"name": lm.model, "settings": encode(settings)}


def dump_models(members: Sequence[dspy.Module], rule: Rule) -> dict[str, Any]:
    """The LM of each member's predictors and of the rule. None stands for the configured one."""
    models = [{path: describe(one.lm) for path, one in all_predictors(member).items()} for member in members]
    has_own = {model is not None for member in models for model in member.values()}
    return {
        "members": models,
        "aggregator": None if rule.custom else describe(rule.lm),
        "configured": describe(dspy.settings.lm) if has_own == {True, False} else None,
    }


def check_lms(lms: Any) -> list[dspy.BaseLM]:
    found = [lms] if isinstance(lms, dspy.BaseLM) else list(lms) if isinstance(lms, Iterable) else [lms]
    if not all(isinstance(lm, dspy.BaseLM) for lm in found):
        raise ConfigError("lms must be a list of dspy.LM objects, such as [dspy.LM('openai/gpt-4.1-mini')].")
    return found


def restore_models(
    saved: Mapping[str, Any],
    members: Sequence[dspy.Module],
    rule: Rule,
    programs: Sequence[dspy.Module],
    lms: Sequence[dspy.BaseLM],
) -> None:
    """Give each predictor, and the rule, the model that it had: one of `lms`, of the `programs` or the configured one.

    If all members had the same models and no `lms` are given, the user's choice holds, with a warning where it differs.
    """
    models = [model for member in saved["members"] for model in member.values()]
    all_alike = _all_equal(saved["members"]) or _all_equal(models)
    held = [one.lm for program in programs for one in all_predictors(program).values()]
    others = [lm for lm in (*held, dspy.settings.lm) if lm is not None]
    missing, configured = set(), saved["configured"]
    for member, member_models in zip(members, saved["members"], strict=True):
        for path, predictor in all_predictors(member).items():
            model = member_models.get(path)
            if model is None:
                predictor.lm = _find(configured, lms) or _only(lms, models) or predictor.lm
                if configured and getattr(predictor.lm or dspy.settings.lm, "model", None) != configured["name"]:
                    predictor.lm = _find(configured, others)
                    missing.update([] if predictor.lm else [configured["name"]])
            elif all_alike and not lms:
                if getattr(predictor.lm or dspy.settings.lm, "model", None) != model["name"]:
                    missing.add(model["name"])
            elif lm := _find(model, lms) or _find(model, [predictor.lm, *others]):
                predictor.lm = lm
            else:
                missing.add(model["name"])
    if missing and (lms or not all_alike):
        raise StoreError(
            f"Its members run on their own models, and there is no LM for {', '.join(sorted(missing))}. "
            "Pass an LM of each name: Consensus.from_file(path, program, lms=[...])."
        )
    if saved["aggregator"] and rule.uses_model and not rule.custom and rule.lm is None:
        rule.lm = _find(saved["aggregator"], lms) or _find(saved["aggregator"], others)
        if rule.lm is None:
            missing.add(saved["aggregator"]["name"])
    if missing:
        logger.warning(
            "The ensemble was saved on %s, and will use your program's LM or the configured one instead. To keep the "
            "model, pass it: Consensus.from_file(path, program, lms=[...]).",
            ", ".join(sorted(missing)),
        )


def put_on_models(members: Sequence[dspy.Module], names: Sequence[str], seeds: str, lms: Sequence[dspy.BaseLM]) -> None:
    """For the members of a run. One without a name is on the seed's models, which `seeds` lists."""
    for member, name in zip(members, names, strict=True):
        wanted = [name] if name else seeds.split(", ")
        for predictor in member.predictors():
            own = [predictor.lm or dspy.settings.lm]
            known = [*lms, *own, dspy.settings.lm] if name else [*own, *lms]
            predictor.lm = next((lm for lm in known if getattr(lm, "model", None) in wanted), None)
            if predictor.lm is None:
                raise StoreError(
                    f"A member runs on {' and '.join(wanted)}, and there is no LM of that name. "
                    "Pass one for each model: run.ensemble(program, lms=[...])."
                )


def saved_names(saved: Mapping[str, Any]) -> list[str]:
    """Of the models that a file names for its members."""
    models = [saved["configured"], *(model for member in saved["members"] for model in member.values())]
    return sorted({model["name"] for model in models if model})


def _only(lms: Sequence[dspy.BaseLM], models: Sequence[Model | None]) -> Any:
    """The LM for an ensemble whose file names none."""
    return lms[0] if len(lms) == 1 and not any(models) else None


def _all_equal(items: Sequence[Any]) -> bool:
    return all(item == items[0] for item in items)


def _find(model: Model | None, lms: Sequence[Any]) -> Any:
    """An LM of the model's name, with its saved settings."""
    if model is None:
        return None
    named = [lm for lm in lms if lm is not None and lm.model == model["name"]]
    if same := [lm for lm in named if describe(lm) == model]:
        return same[0]
    if not named:
        return None
    lm = named[0].copy()
    lm.kwargs = with_saved(lm.kwargs, decode(model["settings"]))
    return lm
