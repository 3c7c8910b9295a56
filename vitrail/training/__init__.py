"""Fine-tuning, written once for every kind."""
