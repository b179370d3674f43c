"""What only our own command line and dashboard need, besides `Gateway`. It may change at any time."""
