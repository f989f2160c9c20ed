"""`tiler run`."""

from dataclasses import asdict
from typing import Any

import click

import tiler
from tiler.cli import values
from tiler.cli.failures import complain, exit_code, with_flags
from tiler.cli.flags import WithFlags
from tiler.cli.jobs import (
    STEM,
    Job,
    folder_to_make,
    is_batch,
    jobs_of,
    outputs_of,
    require_distinct,
    require_sources_kept,
)
from tiler.cli.printing import print_json
from tiler.errors import OptionError, OutputExistsError, TilerError
from tiler.files import expanded
from tiler.io.urls import without_secrets
from tiler.models.request import LoadOptions


@click.command(cls=WithFlags, no_args_is_help=True, short_help="Run a model over one source, or many.")
@click.argument("model")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("out")
@click.option("--preview", metavar="PICTURE.png", help="Draw the input beside the result.")
@click.option("--quiet", "-q", is_flag=True, help="Print only errors.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each source.")
def run(
    model: str, sources: list[str], out: str, preview: str | None, quiet: bool, as_json: bool, options: dict[str, Any]
) -> None:
    """Run MODEL over each SOURCE, and write OUT. The same command resumes an interrupted run.

    \b
    MODEL   an ONNX file, or FILE.py:NAME for a function, PyTorch module or estimator
    SOURCE  a file or URL; band files joined by commas; or NAME=PATH for each input of the model
    OUT     a .tif, .zarr, .npy, .png or .jpg. With several outputs, put {output} in its name.
            For many sources, a folder/ or a name with {stem}: finished ones are skipped.
    """
    jobs, batch = jobs_of(sources), is_batch(out)
    outs = outputs_of(jobs, out, options)
    require_sources_kept(jobs, outs)
    if preview and len(jobs) > 1:
        if STEM not in preview:
            raise OptionError(f"Each source has a preview of its own. Put {STEM} in its name.")
        previews = [job.place(preview) for job in jobs]
        require_distinct(previews)
        require_sources_kept(jobs, previews)
    loaded = tiler.load(values.model(model), **load_options(options))
    options = job_options(options) | ({"progress": False} if quiet else {})
    codes = []
    for number, (job, place) in enumerate(zip(jobs, outs, strict=True), 1):
        record: dict[str, Any] = {"source": job.name, "out": without_secrets(place)}
        heading, picture = f"[{number}/{len(jobs)}] " * batch, preview and job.place(preview)
        try:
            for path in (place, picture) if batch else ():
                if path and "://" not in path:
                    folder_to_make(path).mkdir(parents=True, exist_ok=True)
            record |= _run_one(loaded, job, place, picture, options)
            message = f"{heading}Wrote {record['out']}: {_summary(record)}"
        except TilerError as error:
            if batch and isinstance(error, OutputExistsError):
                record, message = record | {"status": "skipped"}, f"{heading}Skipped {job.name}: {record['out']} exists"
                if picture and not expanded(picture).exists():
                    message += ". It has no preview: --overwrite runs it again, and draws one."
            else:
                codes.append(complain(error, job.name * (batch and not str(error).startswith(job.name))))
                record |= {"status": "failed", "error": with_flags(str(error)), "exit_code": exit_code(error)}
                message = ""
        if as_json:
            print_json(record)
        elif message and not quiet:
            click.echo(message, err=True)
    click.get_current_context().exit(next(iter(codes), 0))


def load_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in job_options(options)}


def job_options(options: dict[str, Any]) -> dict[str, Any]:
    """As in `tiler.run`, a halo belongs to the job."""
    return {name: value for name, value in options.items() if name == "halo" or name not in LoadOptions.__annotations__}


def _run_one(model: tiler.Model, job: Job, out: str, preview: str | None, options: dict[str, Any]) -> dict[str, Any]:
    plan = tiler.plan(model, job.source, out, **options)
    if preview:
        from tiler.pictures import sheet

        picture = sheet.checked_path(preview, options.get("overwrite", False))
        plan.require_apart(picture)
    report = plan.run()
    if preview:
        sheet.save(plan.preview(report.output), picture)
    return {
        "status": "done",
        "outputs": {spec.name: {"shape": spec.full_shape, "dtype": spec.dtype} for spec in plan.outputs},
        "input_range": report.input_range,
        "seam_error": report.seam_error,
        "resumed_regions": report.resumed_regions,
        "stats": asdict(report.stats),
    }


def _summary(record: dict[str, Any]) -> str:
    outputs = ", ".join(f"{'x'.join(map(str, one['shape']))} {one['dtype']}" for one in record["outputs"].values())
    resumed = f", resumed after {record['resumed_regions']:,} regions" * bool(record["resumed_regions"])
    values = (
        " The model saw values from {:.4g} to {:.4g}.".format(*record["input_range"]) if record["input_range"] else ""
    )
    return f"{outputs} in {record['stats']['seconds']['total']:.2f} s{resumed}.{values}"
