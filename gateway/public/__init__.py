"""Public jobs: what their owners publish under `paths.public`, and how colleagues read it."""
