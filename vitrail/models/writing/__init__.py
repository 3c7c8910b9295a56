"""The report writer."""
