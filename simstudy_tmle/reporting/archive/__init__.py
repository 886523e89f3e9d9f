"""Freezing a study's results, and checking them later."""
