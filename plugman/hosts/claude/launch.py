"""Starting Claude Code with `--settings`, which outranks every file but the managed one."""

import json
from collections.abc import Mapping
from pathlib import Path

from plugman.hosts.base import is_project_id, is_seed_alias
from plugman.model.documents import as_object, parse_json_object
from plugman.model.errors import PlugmanError
from plugman.model.tree.digest import fingerprint
from plugman.store.checkout import Checkout
from plugman.store.claude_files import LOCAL_SETTINGS, enabled_plugins
from plugman.store.environment import Environment
from plugman.store.fast_path import LAUNCHED
from plugman.system.atomic import write_file


def command(environment: Environment, switches: Mapping[str, bool], rest: list[str]) -> list[str]:
    here = Path.cwd()
    checkout = Checkout.around(here)
    roots = [here, *([checkout.main_root] if checkout and checkout.main_root else [])]
    switched = [id for root in roots for id in enabled_plugins(root / LOCAL_SETTINGS)]
    others = {id: False for id in switched if is_project_id(id)}
    ours = others | dict(switches)
    ours |= dict.fromkeys(filter(is_seed_alias, [*switched, *switches]), False)
    # Only the last `--settings` counts, so the user's own has to be merged with ours.
    given, rest = _take_settings(rest)
    from_file = not given.lstrip().startswith("{")
    settings = parse_json_object(_read(given) if from_file else given, "--settings")
    settings["enabledPlugins"] = as_object(settings.get("enabledPlugins")) | ours
    settings["env"] = as_object(settings.get("env")) | {LAUNCHED: environment.name}
    text = json.dumps(settings)
    if from_file:
        # It may hold secrets, which a command line would show to every user.
        merged = environment.launch_settings / f"{fingerprint(text)}.json"
        write_file(merged, text.encode(), private=True)
        text = str(merged)
    return ["claude", "--settings", text, *rest]


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise PlugmanError(
            f"cannot read the settings file `{path}`: {error.strerror}",
            "give `--settings` the path of a JSON file, or the JSON itself",
        ) from None


def _take_settings(arguments: list[str]) -> tuple[str, list[str]]:
    given, rest = "{}", []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            rest += [argument, *remaining]
        elif argument.partition("=")[0] == "--settings":
            given = argument.partition("=")[2] or next(remaining, "{}")
        else:
            rest.append(argument)
    return given, rest
