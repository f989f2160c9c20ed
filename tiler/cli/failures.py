"""Refusals as a line on stderr and an exit code."""

import re
from typing import Any

import click

from tiler import errors
from tiler.options import Options

DISAGREES, INTERRUPTED = 8, 130
_CODES = {
    errors.OptionError: 2,
    errors.GeometryError: 3,
    errors.ModelError: 3,
    errors.SourceError: 4,
    errors.SinkError: 5,
    errors.BudgetError: 6,
    errors.MissingExtraError: 7,
}
_VALUE = r"""True|False|float\("nan"\)|"[^"\s]*"|'[^']*'|\([^()]*\)|\[[^][]*\]|[\w/+-]+(?:\.\d+)?"""
_OPTION = re.compile(rf"(?<![^\s(])({'|'.join(Options.__annotations__)})=({_VALUE})?")


class Explaining(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except click.UsageError as error:
            if isinstance(error, click.exceptions.NoArgsIsHelpError):
                raise
            command = (error.ctx or context).command_path
            click.echo(f"tiler: {error.format_message()} See {command} --help.", err=True)
            context.exit(error.exit_code)
        except errors.TilerError as error:
            context.exit(complain(error))
        except OSError as error:
            if not error.filename:
                raise
            context.exit(complain(errors.SinkError(f"Cannot use {error.filename}: {error.strerror}.")))
        except KeyboardInterrupt:
            click.echo("tiler: Interrupted.", err=True)
            context.exit(INTERRUPTED)


def complain(error: errors.TilerError, subject: str = "") -> int:
    """Returns the exit code."""
    click.echo(f"tiler: {subject}{': ' * bool(subject)}{with_flags(str(error))}", err=True)
    return exit_code(error)


def exit_code(error: errors.TilerError) -> int:
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), 1)


def with_flags(message: str) -> str:
    """On one line, with options spelt as the command line spells them."""
    return _OPTION.sub(_as_flag, " ".join(message.split()))


def _as_flag(match: re.Match[str]) -> str:
    name, value = match[1].replace("_", "-"), match[2] or ""
    if value in ("True", "False"):
        return f"--{'no-' * (value == 'False')}{name}"
    text = re.sub(r"""^float|[][()"']""", "", value).replace(", ", ",")
    return f"--{name} {text}".strip()
