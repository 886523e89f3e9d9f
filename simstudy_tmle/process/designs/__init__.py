"""Processes that see the whole sample: selection, statistics, clusters and fixed allocation, and their limits."""
