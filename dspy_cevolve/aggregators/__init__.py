"""Voting rules. Each is a callable `(inputs, predictions) -> Prediction`, the predictions strongest first."""

from .answers import voting_fields
from .auto import choose_rule, rules_that_fit
from .fieldwise import Fieldwise
from .majority import Majority
from .median import Median
from .medoid import Medoid
from .registry import as_rule, dump_rule, load_rule, resolve_rule
from .rule import Aggregator, Rule
from .select import Select
from .setvote import SetVote, TopItems
from .summary import Summary
from .weighted import Weighted

__all__ = [
    "Aggregator",
    "Fieldwise",
    "Majority",
    "Median",
    "Medoid",
    "Rule",
    "Select",
    "SetVote",
    "Summary",
    "TopItems",
    "Weighted",
    "as_rule",
    "choose_rule",
    "dump_rule",
    "load_rule",
    "resolve_rule",
    "rules_that_fit",
    "voting_fields",
]
