"""Evidence in, state out. Everything here is pure."""
