"""YAML text to validated plain values that remember their lines."""
