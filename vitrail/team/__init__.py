"""One project on many machines: sharing, taking turns, backups and services."""
