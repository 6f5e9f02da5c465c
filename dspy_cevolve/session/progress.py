"""The progress bar and the closing summary."""

import logging
import sys

from tqdm import tqdm

from ..callbacks import Progress, ProgressCallback
from ..run import Run
from ..spend import money
from ..store.record import Birth

logger = logging.getLogger("dspy_cevolve")


class Bar(ProgressCallback):
    """Shows the stage, the best score, the children so far and the spend."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bar: tqdm | None = None
        self._tried = self._kept = 0

    def on_child(self, child: Birth) -> None:
        if child.parents:
            self._tried += 1
            self._kept += child.kept

    def show(self, progress: Progress) -> None:
        if not self._shown:
            return
        spend = progress.spend
        parts = [
            f"{spend.calls:,.0f} calls",
            money(spend.dollars) if spend.dollars else f"{spend.tokens:,.0f} tokens",
        ]
        if self._tried:
            parts.insert(0, f"kept {self._kept} of {self._tried} tried")
        if progress.best_score is not None:
            parts.insert(0, f"best {progress.best_score:.1%}")
        if self._bar is None:
            watched = sys.stderr.isatty() or "ipykernel" in sys.modules
            layout = "{desc} {percentage:3.0f}%|{bar:20}| {elapsed}{postfix}"
            self._bar = tqdm(total=1000, bar_format=layout, mininterval=0.3 if watched else 15, miniters=0)
        self._bar.set_description_str(f"C-Evolve {progress.stage}", refresh=False)
        self._bar.set_postfix_str(", ".join(parts), refresh=False)
        self._bar.update(round(1000 * progress.fraction) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def summarise(self, run: Run) -> None:
        """Logged; and since INFO is hidden unless logging is configured, otherwise shown under the bar."""
        logger.info("%s", run.summary())
        if self._shown and not logger.isEnabledFor(logging.INFO):
            tqdm.write(run.summary(), file=sys.stderr)
