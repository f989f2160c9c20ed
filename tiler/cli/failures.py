"""Refusals as a line on stderr and an exit code."""

import re
import shlex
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
    errors.ClusterError: 9,
}
_VALUE = r"""True|False|float\("nan"\)|"[^"]*"|'[^']*'|\([^()]*\)|\[[^][]*\]|[\w/+-]+(?:\.\d+)?"""
_OPTION = re.compile(rf"(?<![^\s(])({'|'.join(Options.__annotations__)})=({_VALUE})?")
_SLICE = r"slice\((?:None|(-?\d+)), (?:None|(-?\d+)), None\)"
_PYTHON_ADVICE = {
    rf"region=\({_SLICE}, {_SLICE}\)": r"--region \1:\2,\3:\4",
    r"\(\(first row, end row\).*? np\.s_\[100:200, 300:400\]": "rows and columns within it, like 100:200,300:400",
    r"'([^']*)': \.\.\.,?": r"\1=PATH",
    r"source=\{(.*?)\}, and to tiler\.load as": r"\1, and as",
    r"Pass \(low, high\), such as \(0, 1\)": "Pass low,high, such as 0,1",
    r"tiler\.load has no option": "A model takes no",
    r"tiler\.open has no option": "A raster takes no",
    r"resume= key": "--resume-key",
    r", pass a dict with those keys": "",
    r"Pass a dict from the names of inputs to values": "Pass NAME=VALUE",
    r"Call client\.wait_for_workers\(1\) first": "Start one first",
}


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
    message = " ".join(message.split())
    for python, shell in _PYTHON_ADVICE.items():
        message = re.sub(python, shell, message)
    return _OPTION.sub(_as_flag, message)


def _as_flag(match: re.Match[str]) -> str:
    name, value = match[1].replace("_", "-"), match[2] or ""
    if value in ("True", "False"):
        return f"--{'no-' * (value == 'False')}{name}"
    text = re.sub(r"""^float|[][()"']""", "", value).replace(", ", ",")
    name = "resume-key" if name == "resume" else name
    return f"--{name} {shlex.quote(text)}" if value else f"--{name}"
