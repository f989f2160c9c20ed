"""The `tiler` command. docs/cli.md is its manual."""

import click

from tiler.cli.caching import cache
from tiler.cli.failures import Explaining
from tiler.cli.inspecting import inspect, plan, verify
from tiler.cli.running import run


@click.group(cls=Explaining, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="halo-tiler", prog_name="tiler")
def main() -> None:
    """Run a model over an image of any size, and get what it gives on the whole image.

    \b
      tiler run unet.onnx scene.tif classes.tif --output labels --preview look.png
    """


@click.command(short_help="Classify a real hyperspectral scene.")
@click.option("--out", default="demo-output", show_default=True, metavar="FOLDER", help="Where to write.")
def demo(out: str) -> None:
    """Classify the Indian Pines scene in windows, and draw the result beside the ground truth.

    The scene is downloaded once, with pip.
    """
    from pathlib import Path

    from tiler.demo.classify import run_demo

    if not run_demo(Path(out)):
        raise click.ClickException("The tiled output is not the eager one.")


for command in (run, plan, inspect, verify, demo, cache):
    main.add_command(command)
