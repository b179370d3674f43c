"""The database, the job folders and the locks that guard them."""
