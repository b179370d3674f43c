"""The launcher for Hydra. `hydra_plugins/gateway_launcher` is what Hydra finds."""
