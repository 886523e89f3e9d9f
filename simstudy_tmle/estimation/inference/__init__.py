"""From estimates to standard errors and intervals."""
