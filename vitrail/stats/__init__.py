"""Weighted metrics and patient-level intervals, for every kind."""
