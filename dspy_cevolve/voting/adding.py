"""Calibrating again: the plan is fitted to new rows, with or without those that it has kept."""

import logging
from dataclasses import replace

import numpy as np

from ..comparison.objective import Objective
from ..errors import ConfigError
from .calibration import Calibration
from .fitting import Fit
from .kept import joined, kept_classifier
from .table import AnswerTable

logger = logging.getLogger(__name__)
TOLERANCE = 0.01  # of the score on the fair rows, that reviewed rows may cost


def check_can_add(calibration: Calibration) -> None:
    if calibration.kept is None:
        raise ConfigError(
            "This calibration has not kept its members' answers: it is from an earlier release, or its rule is neither "
            '"majority" nor "weighted". Call calibrate without add, on a random sample, or compile the ensemble again '
            "with corrections=."
        )


def on_other_rows(calibration: Calibration, new: AnswerTable) -> Calibration:
    """The new rows replace the kept ones. The objective stays, and so does the classifier if it still helps."""
    if classifier := calibration.classifier:
        new.classifier, held_out = classifier.logprobs(new.inputs), kept_classifier(calibration.kept)
        assert new.chose is not None
        for row in np.flatnonzero(new.chose):  # it was fitted on these
            new.classifier[row] = held_out.get(new.keys[row], np.nan)
    refitted = _refitted(calibration, new)
    if classifier and not refitted.classifier:
        logger.warning("These examples do not show that the classifier helps, so it no longer votes.")
    return refitted


def with_rows(calibration: Calibration, new: AnswerTable, *, sample: bool) -> Calibration:
    """Rows that are no random `sample` teach only the vote, and so do rows that a search has seen."""
    assert calibration.kept is not None and new.chose is not None
    kept, is_seen = calibration.kept, new.chose
    new.reviewed = is_seen | (not sample)
    if classifier := calibration.classifier:
        new.classifier = classifier.logprobs(new.inputs)
        new.classifier[is_seen] = np.nan  # it was fitted on them

    labels = new.labels
    if labels and labels.declared and (unknown := (labels.places(new.expected_codes) == len(labels.codes)).sum()):
        logger.warning(
            "%d of the added rows have a label that the members cannot give. To add a class, compile the ensemble "
            "again with corrections=.",
            unknown,
        )
    # The added rows may be unusual, so the costs stay.
    costs = {name: getattr(calibration, name) for name in ("calls", "tokens", "dollars", "repeats")}

    def fitted(*, with_reviewed: bool) -> Calibration:
        table = joined(kept, new, with_reviewed=with_reviewed)
        table.classifier = table.classifier if classifier else None
        return replace(_refitted(calibration, table), **costs)

    taught, untaught = fitted(with_reviewed=True), fitted(with_reviewed=False)
    if taught.score() >= untaught.score() - TOLERANCE:
        return taught
    logger.warning("The added rows made the vote worse on the random ones, so it has not learnt from them.")
    return untaught


def _refitted(calibration: Calibration, table: AnswerTable) -> Calibration:
    table.label_is_all = calibration.fewest_asked == 0
    fit = Fit(table, Objective(calibration.objective))
    used = calibration.classifier if fit.aids.classifier else None
    return replace(fit.confirmed(), classifier=used, known_text=calibration.known_text)
