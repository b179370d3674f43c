"""The site admin's tools: write a site file, hold it against the cluster, and set budgets."""
