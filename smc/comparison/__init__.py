"""Verdicts on whether results agree, studies that make the results too, and reports."""

from smc.comparison.ranking import Ranking, rank_models
from smc.comparison.reports import report
from smc.comparison.studies import FilterStudy, compare_filters, compare_samplers
from smc.comparison.verdicts import Comparison, compare

__all__ = [
    "Comparison",
    "FilterStudy",
    "Ranking",
    "compare",
    "compare_filters",
    "compare_samplers",
    "rank_models",
    "report",
]
