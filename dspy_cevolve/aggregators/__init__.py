"""Voting rules. Each is a callable `(inputs, predictions) -> Prediction`, the predictions strongest first."""

from .answers import voting_fields
from .auto import choose_rule
from .fieldwise import Fieldwise
from .majority import Majority
from .median import Median
from .medoid import Medoid
from .registry import as_rule, dump_rule, load_rule, resolve_rule
from .rule import Aggregator, Rule
from .select import Select
from .setvote import SetVote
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
    "Weighted",
    "as_rule",
    "choose_rule",
    "dump_rule",
    "load_rule",
    "resolve_rule",
    "voting_fields",
]
