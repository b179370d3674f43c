"""The only code that runs Apptainer on the login node."""
