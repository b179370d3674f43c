"""The command line. Commands import what they need when they run, so that help and completion stay quick."""

from gateway.cli.app import main

__all__ = ["main"]
