"""What every stage shares: errors, arrays, limits, columns and the registries."""
