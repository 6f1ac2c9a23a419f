"""Every command. Importing a module defines its commands, in the order that `--help` shows."""

# ruff: noqa: I001, F401
from zsg_jax.cli import evaluating, reporting, classifying, training
from zsg_jax.cli.command import COMMANDS

__all__ = ["COMMANDS"]
