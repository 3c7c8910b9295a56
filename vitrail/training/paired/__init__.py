"""Training the dual encoder."""
