"""Gates, the ledger, and promotion."""
