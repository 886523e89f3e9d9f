"""A deterministic regime, which sets all treatments so far."""

from __future__ import annotations

from typing import Any

import numpy as np

from simstudy_tmle.core.arrays import masked
from simstudy_tmle.core.errors import located
from simstudy_tmle.language.evaluate import evaluate
from simstudy_tmle.language.nodes import Number
from simstudy_tmle.process.operators.policy import Branch, Policy, check_treatment
from simstudy_tmle.process.rows import Rows


class SettingPolicy(Policy):
    def path(self, rows: Rows) -> Rows:
        token = self.regime.digest

        def view() -> Rows:
            treatments = rows.cached(("path", token), None, lambda: self._set_treatments(rows), lasting=True)
            return rows.enrolled().setting(treatments, token)

        return rows.cached(("path", token), None, view)

    def _set_treatments(self, rows: Rows) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for index, (step, rule) in enumerate(zip(self.layout.steps, self.regime.rules, strict=True)):
            if rule and step.treatment:
                value = evaluate(rule, rows.setting(values, self.regime.digest))
                if not isinstance(rule, Number):
                    with located(self.regime.place):
                        check_treatment(
                            self.regime, step, np.asarray(masked(value, rows.at_risk(index))), self.layout.is_private
                        )
                values[step.treatment] = value
        return values

    def branches(self, rows: Rows, index: int) -> list[Branch]:
        return [(self.path(rows), 1.0)]

    def chance(self, rows: Rows, index: int) -> Any:
        treatment = self.layout.steps[index].treatment
        return rows[treatment] == self.path(rows)[treatment] if treatment else 1.0
