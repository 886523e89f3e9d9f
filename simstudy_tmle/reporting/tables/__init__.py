"""The summary as text for a terminal, a spreadsheet or a manuscript."""
