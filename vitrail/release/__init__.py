"""Tests of a model, verdicts, the ledger, and promotion."""
