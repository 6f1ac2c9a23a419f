"""Parses the command line. Most flags are made from the settings' fields."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from zsg_jax.cli.command import Command
from zsg_jax.cli.commands import COMMANDS
from zsg_jax.errors import did_you_mean
from zsg_jax.settings import values
from zsg_jax.settings.values import Settings
from zsg_jax.version import __version__

GIN_FLAGS = {
    "gin_file": ("FILE", "such as models/t0_3b.gin; may be repeated"),
    "gin_bindings": ("NAME=VALUE", "or, for short, --gin.NAME=VALUE"),
    "gin_search_paths": ("DIRS", "folders, with commas"),
}


def parse(arguments: Sequence[str]) -> tuple[Command, Mapping[str, object], argparse.Namespace]:
    """The command, its settings (None where not given), and its own arguments."""
    parser = argparse.ArgumentParser(
        "zsg",
        description="Measures how well a language model does tasks that it was never trained on.",
        epilog="`zsg eval` alone runs a small built-in suite. `zsg COMMAND -h` lists the flags.",
    )
    parser.add_argument("--version", action="version", version=f"zsg-jax {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        description = f"{command.summary[0].upper()}{command.summary[1:]}."
        own = subparsers.add_parser(
            name, help=command.summary, description=description, allow_abbrev=False
        )
        for argument in command.arguments:
            own.add_argument(argument.name, **argument.options)
        _add_settings(own, command.settings)
    if not arguments:
        parser.print_help()
        parser.exit()
    if not arguments[0].startswith("-") and arguments[0] not in COMMANDS:
        hint = did_you_mean(arguments[0], COMMANDS)
        parser.exit(2, f"zsg: There is no command {arguments[0]!r}.{hint}\n")
    namespace, unknown = parser.parse_known_args(list(map(_spelled_out, arguments)))
    flags = vars(namespace)
    name = flags.pop("command")
    if unknown:
        known = subparsers.choices[name]._option_string_actions
        hint = did_you_mean(unknown[0].partition("=")[0], known)
        parser.exit(2, f"zsg: `zsg {name}` does not take {unknown[0]}.{hint}\n")
    own_names = [argument.name.lstrip("-") for argument in COMMANDS[name].arguments]
    return COMMANDS[name], flags, argparse.Namespace(**{key: flags.pop(key) for key in own_names})


def _add_settings(parser: argparse.ArgumentParser, kinds: Sequence[type[Settings]]) -> None:
    for kind in kinds:
        title = (kind.__doc__ or "").rstrip(".")
        group = parser.add_argument_group(f"{title} (in gin: {kind.__name__})")
        for field in dataclasses.fields(kind):
            parse_value, about = field.metadata["parse"], field.metadata["help"]
            if parse_value is values.sizes:
                continue
            options: dict[str, Any] = {"metavar": field.metadata["metavar"]}
            if parse_value is values.switch:
                options = {"action": "store_true", "default": None}
            elif parse_value is values.texts:
                options |= {"nargs": "+", "action": "extend"}
            if field.default not in (None, (), False) or field.name == "seed":
                default = field.default[0] if isinstance(field.default, tuple) else field.default
                about += f" (default: {default})"
            _add_flag(group, field.name, about, **options)
    if kinds:
        group = parser.add_argument_group("Gin. A later binding wins, and a flag wins over all")
        for name, (metavar, about) in GIN_FLAGS.items():
            _add_flag(group, name, about, metavar=metavar, action="append")


def _add_flag(group: Any, name: str, about: str, **options: Any) -> None:
    """Hyphens and underscores both work. Help shows T5X's flags as T5X spells them."""
    spellings = [f"--{name.replace('_', '-')}", f"--{name}"]
    shown, other = reversed(spellings) if name.startswith(("gin_", "tfds_")) else spellings
    group.add_argument(shown, dest=name, help=about, **options)
    if other != shown:
        group.add_argument(other, dest=name, help=argparse.SUPPRESS, **options)


def _spelled_out(argument: str) -> str:
    is_binding = argument.startswith("--gin.")
    return f"--gin_bindings={argument.removeprefix('--gin.')}" if is_binding else argument
