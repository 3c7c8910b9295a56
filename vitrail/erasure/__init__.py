"""Find one person's data, and remove it."""
