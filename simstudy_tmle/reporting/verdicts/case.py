"""A failing cell as the rules see it, and what a rule says of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy_tmle.reporting.verdicts.evidence import Evidence, Rate, SummaryRow

ROLES = ("outcome", "propensity")


@dataclass(frozen=True)
class Reason:
    """`text` goes on from the part of the coverage that it explains. `name` tells like reasons from unlike ones."""

    name: str
    text: str
    advice: str


@dataclass
class Case:
    """The worst cell of a series, with all the `cells` from the smallest n."""

    evidence: Evidence
    cell: SummaryRow
    cells: list[SummaryRow]
    improves: bool

    @cached_property
    def rates(self) -> dict[str, Rate]:
        return {role: self.evidence.rate(self.cells, role) for role in ROLES}

    def roles(self, *verdicts: str) -> list[str]:
        return [role for role, rate in self.rates.items() if rate.verdict in verdicts]

    def name(self, role: str) -> str:
        """The key that a user would mend. `propensity` stands for every model of the weights."""
        keys = [model["key"] for model in self.evidence.fact(self.cell, "models", ()) if model["key"] != "outcome"]
        if role == "outcome" or not keys:
            return role
        return "instrument" if "instrument" in keys else " or ".join(dict.fromkeys(keys))

    @property
    def fits(self) -> str:
        """What the fits' errors do as n grows, as a clause; empty if that is not known."""
        stalled, good = self.roles("stalls"), self.roles("converges", "exact")
        if len(stalled) == 2:
            return f"neither the outcome fit nor the {self.name('propensity')} fit converges"
        if len(good) == 2:
            return "both fits converge"
        clauses = [f"the {self.name(role)} fit does not converge" for role in stalled]
        clauses += [
            f"the {self.name(role)} fit's error falls only as n^{self.rates[role].slope:.2f}"
            for role in self.roles("slow")
        ]
        clauses += [f"the {self.name(role)} fit {'does' if stalled else 'converges'}" for role in good]
        return ", and ".join(clauses)

    def because(self, text: str) -> str:
        return f"{text}: {self.fits}" if self.fits else text

    @property
    def has_poor_overlap(self) -> bool:
        """The weights are typically extreme, or else the replicates with extreme ones have the enormous errors."""
        cell = self.cell
        if cell.extreme_weights or cell.max_weight_median > max(15, cell.n / 10):
            return True
        return bool(cell.heavy_tails) and self.evidence.correlation(cell, "max_weight", "se") > 0.6

    @property
    def overlap(self) -> str:
        typical, largest = self.cell.max_weight_median, np.nanmax(self.evidence.values(self.cell, "max_weight"))
        return f"the fits leave poor overlap (the largest weight is typically {typical:.0f}, and up to {largest:.0f})"


Rule = Callable[[Case], Reason | None]
