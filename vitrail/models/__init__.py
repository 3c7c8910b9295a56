"""Networks, their preprocessing, and the bundle that holds both."""
