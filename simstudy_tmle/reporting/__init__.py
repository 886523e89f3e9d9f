"""From stored rows to summaries, tables, figures, the report and archives."""
