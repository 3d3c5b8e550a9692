"""Completing plugin ids in the shell."""

from collections.abc import Callable

import click

from plugman.cli.options import flags_of
from plugman.context import ProjectState
from plugman.model.reporter import Reporter


def locked_id(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from plugman.ops.search import locked_ids

    return _starting_with(typed, locked_ids, ctx)


def catalog_id(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from plugman.ops.search import catalog_ids

    return _starting_with(typed, catalog_ids, ctx)


def _starting_with(
    typed: str, ids: Callable[[ProjectState], list[str]], ctx: click.Context
) -> list[str]:
    return [id for id in ids(flags_of(ctx).state(Reporter())) if id.startswith(typed)]
