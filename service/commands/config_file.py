"""Options from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

import click


def _keys(command: click.Command) -> dict[str, str]:
    """From an option's key in the file to its parameter's name."""
    options = (each for each in command.params if isinstance(each, click.Option) and each.expose_value)
    return {each.opts[-1].removeprefix("--").replace("-", "_"): str(each.name) for each in options}


def _settings(table: dict[str, Any], known: set[str], where: str) -> dict[str, Any]:
    """Values become text, so that they are checked just as the command line's are."""
    settings = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if unknown := sorted(settings.keys() - known):
        raise click.BadParameter(
            f"{where} has the unknown key {unknown[0]!r}; its keys are {', '.join(sorted(known))}"
        )
    return {
        key: value if key == "allow" else ",".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in settings.items()
    }


def load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Top-level keys apply to every command that has the option, and a command's own table overrides them."""
    if path is None:
        return
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"cannot read {path}: {error}") from error
    root = context.find_root().command
    assert isinstance(root, click.Group)
    keys = {name: _keys(command) for name, command in root.commands.items()}
    commands = [name for name, table in document.items() if name.lower() in keys and isinstance(table, dict)]
    tables = {name.lower(): document.pop(name) for name in commands}
    own = {name: _settings(table, set(keys[name]), f"[{name}] in {path}") for name, table in tables.items()}
    shared = _settings(document, {key for each in keys.values() for key in each}, str(path))
    name = str(context.command.name)
    values = {
        keys[name][key]: value for key, value in (shared | own.get(name, {})).items() if key in keys[name]
    }
    repeatable = {each.name for each in context.command.params if each.multiple}
    context.default_map = {
        key: value.split(",") if key in repeatable else value for key, value in values.items()
    }
