"""Figures, drawn from the stored rows alone. Only `catalogue` can be imported without matplotlib."""
