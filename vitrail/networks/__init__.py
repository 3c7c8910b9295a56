"""Network architectures, and the hardware that they run on. None knows of a kind."""
