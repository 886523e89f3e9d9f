"""How the data were analysed, in sentences. Each model and setting is stated once, with whom it holds for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from simstudy_tmle.reporting.report.phrases import model_clauses, setting_clauses
from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.labels import listed

MOST_BLOCKS = 40


def sentences(results: Summarised) -> list[str]:
    """The models first, and then the settings from the most general."""
    by_record = defaultdict(list)
    records = {}
    for row, record in enumerate(results.analyses()):
        if record:
            by_record[id(record)].append(row)
            records[id(record)] = record
    models: dict[tuple[str, str], list[int]] = defaultdict(list)
    having: dict[str, list[int]] = defaultdict(list)
    settings: dict[str, list[int]] = defaultdict(list)
    for number, rows in by_record.items():
        for key, clause in model_clauses(records[number]):
            models[key, clause] += rows
            having[key] += rows
        for clause in setting_clauses(records[number]):
            settings[clause] += rows
    keys = results.summary()[results.keys]
    # A model is stated among the analyses that have one, and a setting among all.
    of_models = [(_subject(results, keys, rows, having[key]), text) for (key, text), rows in models.items()]
    widest_first = sorted(settings.items(), key=lambda pair: -len(pair[1]))
    everyone = list(range(len(keys)))
    of_settings = [(_subject(results, keys, rows, everyone), text) for text, rows in widest_first]
    of_models.sort(key=lambda pair: bool(pair[0]))
    return [*_joined(of_models, ""), *_joined(of_settings, "Throughout")]


def _subject(results: Summarised, keys: pd.DataFrame, members: list[int], among: list[int]) -> str:
    """Who the `members` are, by as few keys as tell them from the others."""
    rows = sorted(set(among))
    keys = keys.iloc[rows]
    is_member = pd.Series(np.isin(rows, members), keys.index)
    if is_member.all():
        return ""
    needed = ["estimator", "estimand", "scenario", *results.grid_keys]
    for key in reversed(list(needed)):
        rest = [other for other in needed if other != key]
        if rest and is_member.groupby([keys[other] for other in rest]).nunique().max() == 1:
            needed = rest
    own, everyone = (frame[needed].drop_duplicates().to_dict("records") for frame in (keys[is_member], keys))
    named = listed(results.labels.phrases(own, needed, everyone), MOST_BLOCKS, "; ")
    return f"For {named}" if needed[0] == "estimator" else named[0].upper() + named[1:]


def _joined(clauses: list[tuple[str, str]], everyone: str) -> Iterator[str]:
    by_subject = defaultdict(list)
    for subject, clause in clauses:
        by_subject[subject or everyone].append(clause)
    for subject, texts in by_subject.items():
        text = listed(texts, separator="; ")
        yield f"{subject}, {text}." if subject else f"{text[0].upper()}{text[1:]}."
