"""Use a published model."""
