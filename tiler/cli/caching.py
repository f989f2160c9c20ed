"""`tiler cache`."""

from typing import Any

import click

import tiler
from tiler.arguments import describe_bytes
from tiler.cli import values
from tiler.cli.flags import WithFlags
from tiler.cli.printing import json_flag, print_json, print_lines
from tiler.models import cache as store
from tiler.models.request import LoadOptions


@click.group(invoke_without_command=True, short_help="Show, warm or clear the cache of kernels and models.")
@click.pass_context
def cache(context: click.Context) -> None:
    """The cache of compiled kernels and imported models. TILER_CACHE_DIR moves it."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@cache.command()
@json_flag
def show(as_json: bool) -> None:
    """Show where it is, and how much it holds."""
    sizes = [path.stat().st_size for path in store.paths()]
    if as_json:
        print_json({"folder": store.folder(), "entries": len(sizes), "bytes": sum(sizes), "limit": store.MAX_BYTES})
        return
    size = f"{describe_bytes(sum(sizes))}, of at most {describe_bytes(store.MAX_BYTES)}"
    print_lines([("folder", str(store.folder())), ("entries", f"{len(sizes):,}"), ("size", size)])


@cache.command(cls=WithFlags, flags=LoadOptions.__annotations__, no_args_is_help=True)
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
def warm(models: list[str], options: dict[str, Any]) -> None:
    """Import each MODEL and compile its kernels."""
    for model in models:
        click.echo(f"{model}: ready for the {tiler.load(values.model(model), **options).executor} executor")


@cache.command()
def clear() -> None:
    """Remove every entry. Each is rebuilt when it is next needed."""
    paths = store.paths()
    for path in paths:
        path.unlink(missing_ok=True)
    click.echo(f"Removed {len(paths):,} entries from {store.folder()}")
