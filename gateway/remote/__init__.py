"""Clusters behind ssh. The far end is the same gateway, and the record stays there."""
