"""Spec and site in, a frozen plan and its script out."""
