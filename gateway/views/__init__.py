"""Answers what users ask about their jobs, after having the record brought up to date."""
