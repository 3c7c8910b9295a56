"""A project on disk: its layout, key, database and set-up."""
