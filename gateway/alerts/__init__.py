"""What a job's `notify` asks for: which alerts are due, and their delivery."""
