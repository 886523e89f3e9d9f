"""What `run` prints when it is done."""

from __future__ import annotations

from simstudy_tmle.reporting.summary.summarised import Summarised
from simstudy_tmle.reporting.tables.digest import digest_table
from simstudy_tmle.reporting.tables.render import message_text, render
from simstudy_tmle.reporting.tables.terminal import terminal_text
from simstudy_tmle.reporting.verdicts.explanation import explain

MOST_ROWS = 48  # of a table that is printed whole
SCREEN = 22  # the lines that the verdicts may take


def ending(results: Summarised) -> str:
    """The table, or a large study's digest, and last the worst verdicts, as many as fit one screen."""
    if (rows := len(results.summary())) <= MOST_ROWS:
        table = render(results)
    else:
        table = terminal_text(digest_table(results)) + f"`simstudy-tmle summary` has all {rows:,} rows.\n"
        if messages := message_text(results):
            table += f"\n{messages}"
    return f"{table}\n{explain(results, SCREEN)}"
