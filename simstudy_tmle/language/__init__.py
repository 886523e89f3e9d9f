"""Text to trees: expressions, formulas and indices, and their evaluation."""
