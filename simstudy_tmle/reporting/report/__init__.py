"""The whole study as one page."""
