"""What a run did, as one HTML page or as matplotlib figures. Needs the `report` extra.

write_report(ensemble.run, "report.html")
plot_fitness(ensemble.run).savefig("fitness.png")
"""

from .diversity import plot_diversity
from .fitness import plot_fitness, plot_holdout
from .lineage import plot_lineage
from .page import write_report
from .plots import plot_agreement, plot_coverage, plot_scores

__all__ = [
    "plot_agreement",
    "plot_coverage",
    "plot_diversity",
    "plot_fitness",
    "plot_holdout",
    "plot_lineage",
    "plot_scores",
    "write_report",
]
