"""What the admin offers."""
