"""`tiler plan`, `tiler inspect` and `tiler verify`: the commands that write no output."""

import tempfile
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

import tiler
from tiler.arguments import known_options
from tiler.cli import values
from tiler.cli.failures import DISAGREES, with_flags
from tiler.cli.flags import WithFlags
from tiler.cli.jobs import Job, folder_to_make, is_batch, jobs_of, outputs_of
from tiler.cli.printing import geometry_fields, json_flag, place_fields, print_json, print_lines
from tiler.describing import model_lines, raster_lines
from tiler.errors import OptionError
from tiler.io.overlap import check_path_apart
from tiler.models.onnx_file import PICKLE_SUFFIXES
from tiler.models.request import LoadOptions
from tiler.options import OpenOptions, Options
from tiler.verification import IGNORED_OPTIONS


@click.command(cls=WithFlags, no_args_is_help=True, short_help="Show what a run would do.")
@click.argument("model")
@click.argument("places", nargs=-1, required=True, metavar="SOURCE [OUT]")
@json_flag
def plan(model: str, places: list[str], as_json: bool, options: dict[str, Any]) -> None:
    """Show what `tiler run` would do with these arguments, without reading pixels or writing anything.

    Without OUT, it plans for a .zarr in the system's temporary folder.
    """
    has_out = len(places) > 1 and values.named(places[-1])[0] is None
    job = _only_job(places[:-1] if has_out else places)
    with tempfile.TemporaryDirectory(prefix="tiler-") as folder:
        unnamed = f"{folder}/{{output}}.{'tif' if options.get('cog') else 'zarr'}"
        out = _planned_place(job, places[-1], options) if has_out else unnamed
        planned = tiler.plan(values.model(model), job.source, out, **options)
    if not as_json:
        print_lines(planned.lines())
        return
    names = ("core", "threads", "padded_size", "projected_bytes", "scratch_bytes", "regions", "finished_regions")
    outputs = {
        spec.name: {"shape": spec.full_shape, "dtype": spec.dtype, **place_fields(spec.georeferencing)}
        for spec in planned.outputs
    }
    print_json(
        {"executor": planned.model.executor, **geometry_fields(planned.geometry), "outputs": outputs}
        | {name: getattr(planned, name) for name in names}
        | {
            "stats": asdict(planned.stats),
            "notes": [with_flags(text) for name, text in planned.lines() if name == "note"],
        }
    )


@click.command(
    cls=WithFlags,
    flags=[*LoadOptions.__annotations__, *OpenOptions.__annotations__],
    no_args_is_help=True,
    short_help="Describe a model or a raster.",
)
@click.argument("thing", metavar="MODEL|SOURCE")
@click.option(
    "--statistics", is_flag=True, help="Read the whole raster, for the range, mean and deviation of each band."
)
@json_flag
def inspect(thing: str, statistics: bool, as_json: bool, options: dict[str, Any]) -> None:
    """Describe a model or a raster as tiler sees it."""
    if values.is_python_object(thing) or Path(thing).suffix.lower() in (".onnx", *PICKLE_SUFFIXES):
        model = tiler.load(values.model(thing), **options)
        fields = {
            "executor": model.executor,
            **geometry_fields(model.geometry),
            "notes": list(map(with_flags, model.notes)),
        }
        print_json(fields) if as_json else print_lines(model_lines(model))
        return
    known_options("open", options, OpenOptions.__annotations__)
    raster = tiler.open(values.source(thing), **options)
    found, columns = raster.statistics() if statistics else None, ("count", "minimum", "maximum", "mean", "std")
    if as_json:
        fields = {"shape": raster.shape, "dtype": raster.dtype, "blocks": raster.source.blocks, "nodata": raster.nodata}
        fields |= {"statistics": {name: getattr(found, name).tolist() for name in columns}} if found else {}
        print_json(fields | place_fields(raster.georeferencing) | {"notes": list(map(with_flags, raster.notes))})
        return
    print_lines(raster_lines(raster))
    if found:
        rows = zip(*(getattr(found, name) for name in columns), strict=True)
        click.echo("\nband" + "".join(f"{name:>14}" for name in columns))
        for band, (count, *numbers) in enumerate(rows):
            click.echo(f"{band:>4}{count:>14,}" + "".join(f"{number:>14.6g}" for number in numbers))


@click.command(
    cls=WithFlags,
    flags=Options.__annotations__.keys() - IGNORED_OPTIONS,
    no_args_is_help=True,
    short_help="Compare a tiled run with one window and with the model's own framework.",
)
@click.argument("model")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE")
@click.option("--picture", metavar="PICTURE.png", help="Draw where the errors are.")
@click.option("--overwrite", is_flag=True, help="Replace that picture.")
@click.option("--tolerance", type=float, default=1e-5, show_default=True, help="Of the largest output.")
@json_flag
def verify(
    model: str,
    sources: list[str],
    picture: str | None,
    overwrite: bool,
    tolerance: float,
    as_json: bool,
    options: dict[str, Any],
) -> None:
    """Run MODEL in windows on a crop of SOURCE, and compare that with one window and with the model's own framework.

    It exits with 8 if an error is above the tolerance, or if nothing could be compared.
    """
    from tiler.pictures import sheet

    job, path = _only_job(sources), sheet.checked_path(picture, overwrite) if picture else None
    result = tiler.verify(values.model(model), job.source, **options)
    within = [one.largest_error <= tolerance * one.magnitude for one in result.comparisons]
    agrees = bool(within) and all(within)
    if path:
        check_path_apart(path.absolute(), result.source)
        sheet.save(result.picture(), path)
    if as_json:
        comparisons = [
            {name: value for name, value in vars(one).items() if name != "errors"} for one in result.comparisons
        ]
        print_json(
            {
                "agrees": agrees,
                "executor": result.executor,
                "crop": result.crop,
                "comparisons": comparisons,
                "notes": list(map(with_flags, result.notes)),
            }
        )
    else:
        click.echo(replace(result, notes=tuple(map(with_flags, result.notes))))
    if not agrees:
        excess = f"An error is above {tolerance:g} of the largest output."
        click.echo(f"tiler: {excess if result.comparisons else 'Nothing could be compared.'}", err=True)
        click.get_current_context().exit(DISAGREES)


def _planned_place(job: Job, out: str, options: dict[str, Any]) -> str:
    """A folder that the run would make is stood in for by an unused name on the same disk."""
    (place,) = outputs_of([job], out, options)
    if not is_batch(out) or "://" in place or (folder := folder_to_make(place)).exists():
        return place
    return str(next(filter(Path.exists, folder.parents)) / f"{uuid.uuid4().hex}-{Path(place).name}")


def _only_job(sources: list[str]) -> Job:
    jobs = jobs_of(sources)
    if len(jobs) > 1:
        raise OptionError(f"This command takes one source, not {len(jobs)}. Pass one, or join band files with commas.")
    return jobs[0]
