"""C-Evolve for DSPy: evolve a group of prompts that answers by consensus.

ensemble = CEvolve(metric=metric).compile(program, trainset=train)
ensemble(question="...").answer
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .aggregators import Fieldwise as Fieldwise
    from .aggregators import Majority as Majority
    from .aggregators import Median as Median
    from .aggregators import Medoid as Medoid
    from .aggregators import Select as Select
    from .aggregators import SetVote as SetVote
    from .aggregators import Summary as Summary
    from .aggregators import TopItems as TopItems
    from .aggregators import Weighted as Weighted
    from .ballot import Ballot as Ballot
    from .budget import Budget as Budget
    from .callbacks import ProgressCallback as ProgressCallback
    from .comparison.compare import compare as compare
    from .consensus import Consensus as Consensus
    from .errors import BudgetError as BudgetError
    from .errors import CEvolveError as CEvolveError
    from .errors import ConfigError as ConfigError
    from .errors import Interrupted as Interrupted
    from .errors import MetricError as MetricError
    from .errors import ProgramError as ProgramError
    from .errors import ProviderError as ProviderError
    from .errors import StoreError as StoreError
    from .errors import VoteError as VoteError
    from .evaluation.ray import RayExecutor as RayExecutor
    from .optimizer import CEvolve as CEvolve
    from .run import Run as Run
    from .run import load_run as load_run
    from .search.paper.search import Paper as Paper
    from .search.racing.search import Racing as Racing
    from .session.estimate import Estimate as Estimate
    from .store.verdict import Verdict as Verdict

# Names load on first use, so that `cevolve --help` does not wait for DSPy.
_HOMES = {
    "aggregators": "Fieldwise Majority Median Medoid Select SetVote Summary TopItems Weighted",
    "ballot": "Ballot",
    "budget": "Budget",
    "callbacks": "ProgressCallback",
    "consensus": "Consensus",
    "errors": "BudgetError CEvolveError ConfigError Interrupted MetricError ProgramError ProviderError StoreError "
    "VoteError",
    "session.estimate": "Estimate",
    "optimizer": "CEvolve",
    "comparison.compare": "compare",
    "evaluation.ray": "RayExecutor",
    "search.paper.search": "Paper",
    "search.racing.search": "Racing",
    "run": "Run load_run",
    "store.verdict": "Verdict",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
