"""A flag for each option that the API declares."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, get_type_hints

import click

from tiler.arguments import Flag
from tiler.cli import values
from tiler.errors import OptionError, TilerError
from tiler.models.request import LoadOptions
from tiler.options import OpenOptions, Options

_SECTIONS = {"The model": LoadOptions, "The input": OpenOptions, "The job": Options}


@cache
def declared() -> dict[str, Flag]:
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(Options, include_extras=True).items()}


class WithFlags(click.Command):
    """Its function gets the flags that were given as `options`, ready for the API."""

    def __init__(self, *arguments: Any, flags: Collection[str] = Options.__annotations__, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._flags = [name for name in declared() if name in flags]
        self.params += map(_option, self._flags)
        if "resume" in flags:
            text = "Names the run, so that one with a Python function can be resumed."
            self.params.append(click.Option(["--resume-key"], metavar="TEXT", help=text))

    def invoke(self, context: click.Context) -> Any:
        given = {name: context.params.pop(name) for name in self._flags}
        options = {name: _parsed(name, value) for name, value in given.items() if value not in (None, ())}
        if key := context.params.pop("resume_key", None):
            options["resume"] = options.get("resume", True) and key
        context.params["options"] = options
        return super().invoke(context)

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": [], **{title: [] for title in _SECTIONS}}
        for parameter in self.get_params(context):
            name = str(parameter.name).removesuffix("_key")
            title = next((title for title, kind in _SECTIONS.items() if name in kind.__annotations__), "Options")
            sections[title] += filter(
                None, [parameter.get_help_record(context) if isinstance(parameter, click.Option) else None]
            )
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def _option(name: str) -> click.Option:
    flag, spelt = declared()[name], name.replace("_", "-")
    if not flag.takes:
        return click.Option([f"--{spelt}/--no-{spelt}"], default=None, help=flag.help)
    return click.Option([f"--{spelt}"], metavar=flag.takes, multiple=flag.by_name, help=flag.help)


def _parsed(name: str, given: Any) -> Any:
    flag = declared()[name]
    if not flag.takes:
        return given
    parse = values.PARSERS[flag.takes]
    try:
        return _by_name(given, parse) if flag.by_name else parse(given)
    except TilerError:
        raise
    except (ValueError, OSError) as error:
        if flag.takes == "FILE.py:NAME":  # the user's own code failed
            raise
        reason = getattr(error, "strerror", None) or error
        raise OptionError(f"--{name.replace('_', '-')} cannot be used: {reason}. It takes {flag.takes}.") from error


def _by_name(texts: tuple[str, ...], parse: Callable[[str], Any]) -> Any:
    pairs: Mapping[str | None, str] = dict(map(values.named, texts))
    if None in pairs and len(pairs) > 1:
        raise ValueError("it is given both for all inputs and by name")
    return parse(pairs[None]) if None in pairs else {name: parse(text) for name, text in pairs.items()}
