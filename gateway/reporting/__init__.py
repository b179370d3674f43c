"""Tells users about their jobs."""
