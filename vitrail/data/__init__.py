"""From source files to a store and a split."""
