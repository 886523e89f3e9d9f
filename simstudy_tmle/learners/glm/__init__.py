"""Unpenalised GLMs, solved for a whole block."""
