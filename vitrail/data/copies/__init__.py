"""Finds images that are copies of one another, from their grey thumbnails."""

from vitrail.data.copies.search import find_copies

__all__ = ["find_copies"]
