"""What a regime does to observed rows: it sets the treatment, draws it, or shifts it."""
