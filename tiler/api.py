"""The entry points. docs/api.md lists their options."""

from typing import Any, Unpack

from tiler import arguments
from tiler.errors import OptionError
from tiler.io.raster import Raster
from tiler.models.executor import Model
from tiler.models.loading import LoadOptions, load
from tiler.options import Options
from tiler.planning import Plan
from tiler.several_inputs import as_one, opened


def run(model: Any, source: Any, out: Any = None, **options: Unpack[Options]) -> Any:
    """Run a model over an image of any size, and return what it gives on the whole image.

    >>> logits = tiler.run("net.onnx", array, core=96, halo=4)
    >>> tiler.run("unet.onnx", "scene.npy", "classes.zarr", output="labels")

    `model` goes through `load` and `source` through `open`, or is a dict of sources by input name.
    `out` is a path or a writable array.
    """
    return _planned("run", model, source, out, options).run().output


def plan(model: Any, source: Any, out: Any = None, **options: Unpack[Options]) -> Plan:
    """Check a run and work it out, without reading pixels.

    >>> plan = tiler.plan("unet.onnx", "scene.npy", "logits.npy")
    >>> print(plan)
    >>> plan.run().stats
    """
    return _planned("plan", model, source, out, options)


def eager(model: Any, source: Any, out: Any = None, **options: Unpack[Options]) -> Any:
    """Run the model on the whole image as one window. This is what `run` equals.

    >>> np.array_equal(tiler.eager("net.onnx", array), tiler.run("net.onnx", array, core=96))
    True
    """
    if options.get("core") is not None:
        raise OptionError("tiler.eager runs one window, so it takes no core=. Omit it, or call tiler.run.")
    return _planned("eager", model, source, out, options).run().output


def _planned(function: str, model: Any, source: Any, out: Any, options: Options) -> Plan:
    cluster = None
    if options.get("client") is not None:
        if function == "eager":
            raise OptionError("tiler.eager runs one window, so it takes no client=. Omit it, or call tiler.run.")
        from tiler.cluster.planning import Cluster

        cluster = Cluster(source, options)
    loaded, raster, options = resolve(function, model, source, cluster.options if cluster else options)
    return Plan(loaded, raster, out, options, function == "eager", cluster)


def resolve(function: str, model: Any, source: Any, options: Options) -> tuple[Model, Raster, Options]:
    """Several inputs and time steps become one raster, for a model and options that are adapted to it."""
    arguments.known_options(function, options, Options.__annotations__)
    given: dict[str, Any] = dict(options)
    rasters = opened(source, options)
    for_load = given.keys() & LoadOptions.__annotations__.keys() - {"halo"}
    loaded = load(model, **{name: given[name] for name in for_load})
    rasters = {name: rasters[name] for name in loaded.adapter.ordered(rasters)} if len(rasters) > 1 else rasters
    raster, inputs, options = as_one(rasters, loaded.takes_time, options)
    return loaded.taking(inputs), raster, options
