"""Thin layers over DVC, MLflow and Great Expectations, and their only importers."""
