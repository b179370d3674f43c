"""What a public job publishes, and how to read another user's."""
