"""What each model rests on: keeping it, showing it, packing it and checking it."""
