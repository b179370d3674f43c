"""Looks after the gateway's own state."""
