"""Trials that mistreat a real daemon under load, and a checker that knows nothing of its insides."""
