"""Where outputs lie, end to end. They are reopened with rasterio, zarr and xarray."""

from fractions import Fraction

import cftime
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import CRS, Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer

import tiler
from tests.graphs import conv, image, model, noise, pool, resize
from tests.io.helpers import ramp, store
from tiler.errors import SinkError
from tiler.io.coordinates import Coordinate
from tiler.io.georeferencing import ControlPoint, Georeferencing

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

UTM = CRS.from_epsg(32633)
NORTH_UP = Affine(10, 0, 500000, 0, -10, 4000000)
ROTATED = NORTH_UP * Affine.rotation(30)
PIXELS = noise(48, 64, 2)
X = image(2)
STRIDED = model(conv(X, 3, stride=2))
FILES = ["out.tif", "cog.tif", "out.png"]


def scene(folder, **where):
    path = folder / "scene.tif"
    with rasterio.open(path, "w", driver="GTiff", height=48, width=64, count=2, dtype="float32", **where) as dataset:
        dataset.write(np.moveaxis(PIXELS, 2, 0))
    return path


def run(network, source, out):
    tiler.run(network, source, out, output="labels", core=16, cog=out.name == "cog.tif")
    return out


def open_zarr(path):
    return xarray.open_zarr(path)["output"]


@pytest.mark.parametrize("name", [*FILES, "out.zarr"])
@pytest.mark.parametrize(
    ("output", "transform", "expected"),
    [
        (pool(X, kernel=4, stride=4), NORTH_UP, Affine(40, 0, 500000, 0, -40, 4000000)),
        (conv(X, stride=2), NORTH_UP, Affine(20, 0, 499995, 0, -20, 4000005)),
        (conv(X, kernel=5, pads=0), NORTH_UP, Affine(10, 0, 500020, 0, -10, 3999980)),
        (resize(X, 4.0), NORTH_UP, Affine(2.5, 0, 500000, 0, -2.5, 4000000)),
        (pool(X), ROTATED, ROTATED * Affine.scale(2)),
        (conv(X, stride=(1, 2)), ROTATED, ROTATED * Affine.translation(-0.5, 0) * Affine.scale(2, 1)),
    ],
    ids=["pool", "strided", "unpadded", "upscaler", "rotated", "rotated and uneven"],
)
def test_the_transform_follows_the_geometry(tmp_path, name, output, transform, expected):
    out = run(model(output), scene(tmp_path, crs=UTM, transform=transform), tmp_path / name)
    if name == "out.zarr":
        crs, found = open_zarr(out).rio.crs, open_zarr(out).rio.transform(recalc=expected.is_rectilinear)
    else:
        with rasterio.open(out) as dataset:
            crs, found = dataset.crs, dataset.transform
    assert crs == UTM
    assert_allclose(found, expected, rtol=1e-13)


def test_a_world_file_alone_places_a_picture(tmp_path):
    out = run(model(pool(X)), scene(tmp_path, crs=UTM, transform=ROTATED), tmp_path / "out.png")
    (tmp_path / "out.png.aux.xml").unlink()
    with rasterio.open(out) as dataset:
        assert_allclose(dataset.transform, ROTATED * Affine.scale(2), rtol=1e-13)


@pytest.mark.parametrize("name", [*FILES, "out.zarr"])
def test_control_points_keep_their_place_on_the_ground(tmp_path, name):
    points = [GroundControlPoint(row, column, 10 + column, 50 - row, 7) for row, column in [(0, 0), (4, 60), (40, 9)]]
    out = run(STRIDED, scene(tmp_path, gcps=points, crs=CRS.from_epsg(4326)), tmp_path / name)
    if name == "out.zarr":
        found, crs = open_zarr(out).rio.get_gcps(), open_zarr(out).rio.crs
    else:
        with rasterio.open(out) as dataset:
            found, crs = dataset.gcps
    assert crs == CRS.from_epsg(4326)
    expected = [((p.row + 0.5) / 2, (p.col + 0.5) / 2, p.x, p.y, 7) for p in points]
    assert [(p.row, p.col, p.x, p.y, p.z) for p in found] == expected


@pytest.mark.parametrize("name", FILES)
def test_rpcs_give_the_same_ground_for_the_same_centre(tmp_path, name):
    def terms(*first):
        return [*first, *[0.0] * (20 - len(first))]

    rpcs = RPC(
        0, 100, 45, 0.1, terms(1), terms(0, 0.1, -1), 24, 25, 9, 0.1, terms(1), terms(0, 1, 0.2, 0, 0.01), 32, 33
    )
    out = run(STRIDED, scene(tmp_path, rpcs=rpcs), tmp_path / name)
    exact = {"RPC_PIXEL_ERROR_THRESHOLD": 1e-8, "RPC_MAX_ITERATIONS": 50}
    with (
        rasterio.open(out) as dataset,
        RPCTransformer(dataset.rpcs, **exact) as new,
        RPCTransformer(rpcs, **exact) as old,
    ):
        assert_allclose(new.xy([0, 20], [3, 30]), old.xy([0, 40], [6, 60]), rtol=0, atol=1e-8)


@pytest.mark.parametrize("name", FILES)
def test_what_geotiff_cannot_express_goes_beside_it(tmp_path, name):
    crs = CRS.from_proj4("+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=40 +lon_0=10 +R=6371000")
    for where in [
        Georeferencing(crs.to_wkt(), NORTH_UP[:6]),
        Georeferencing(crs.to_wkt(), NORTH_UP[:6], (ControlPoint(1, 2, 3, 4),), UTM.to_wkt()),
    ]:
        store(tmp_path / name, ramp(5, 7, dtype="uint8"), georeferencing=where, cog=name == "cog.tif", overwrite=True)
        with rasterio.open(tmp_path / name) as dataset:
            assert (dataset.crs, dataset.transform) == (crs, NORTH_UP)


@pytest.mark.parametrize("order", [("band", "y", "x"), ("y", "x", "band")])
def test_a_data_array_gives_a_data_array(tmp_path, order):
    with rioxarray.open_rasterio(scene(tmp_path, crs=UTM, transform=NORTH_UP)) as opened:
        source = opened.transpose(*order).assign_coords(time=np.datetime64("2020-05-06"))
        result = tiler.run(STRIDED, source)
    assert result.dims == order
    assert_array_equal(result.transpose("y", "x", "band"), tiler.run(STRIDED, PIXELS))
    assert_array_equal(result.x, source.x[::2])
    assert result.time == source.time
    assert (result.rio.crs, result.rio.transform()) == (UTM, Affine(20, 0, 499995, 0, -20, 4000005))


@pytest.mark.parametrize("name", [None, "out.zarr"])
def test_a_swath_keeps_its_coordinates_across_the_antimeridian(tmp_path, name):
    def swath(rows, columns):
        return 60 - rows / 8 + columns / 32, 177.1 + columns / 8 + rows / 64

    lat, lon = swath(*np.indices((48, 64)))
    coordinates = {"lat": (("y", "x"), lat, {"units": "degrees_north"}), "lon": (("y", "x"), (lon + 180) % 360 - 180)}
    source = xarray.DataArray(PIXELS, dims=("y", "x", "band"), coords=coordinates)
    result = tiler.run(model(resize(X, 6.0)), source, name and tmp_path / name)
    result = open_zarr(tmp_path / name) if name else result
    lat, lon = swath(*(np.indices((288, 384)) + 0.5) / 6 - 0.5)
    assert_allclose(result.lat, lat)
    assert_allclose(result.lon % 360, lon)
    assert result.lat.units == "degrees_north"
    assert "grid_mapping" not in result.attrs
    with pytest.raises(SinkError, match=r"lat, lon.*\.zarr"):
        tiler.plan(STRIDED, source, tmp_path / "out.tif")


DAYS = np.array(["2020-01-01", "2020-01-03", "2020-01-07", "2020-01-09"], "M8[ns]")


@pytest.mark.parametrize(
    ("values", "stride", "offset", "expected"),
    [
        ([0, 1, 4, 9], 2, "-1/2", np.array([0, 4])),
        ([0, 1, 4, 9], 2, 0, np.array([0.5, 6.5])),
        ([0, 1, 4, 9], 1, -1, np.array([-1.0, 0, 1, 4, 9, 14])),
        ([3], "1/2", 0, np.array([3, 3])),
        (["a", "b"], "1/2", 0, np.array(["a", "a", "b", "b"])),
        (DAYS, 2, 0, np.array(["2020-01-02", "2020-01-08"], "M8[ns]")),
    ],
)
def test_a_coordinate_is_taken_at_each_centre(values, stride, offset, expected):
    where = Georeferencing(coordinates={"x": Coordinate((1,), np.array(values))})
    found = where.resampled((1, Fraction(stride)), (0, Fraction(offset)), (1, len(expected))).coordinates["x"]
    assert_array_equal(found.read(), expected, strict=True)
    assert_array_equal(found.read(slice(1, None)), expected[1:])


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        DAYS - DAYS[0],
        np.array(list("abcd")),
        np.array([cftime.Datetime360Day(2000, 2, d) for d in range(27, 31)]),
    ],
    ids=["dates", "durations", "text", "a model's calendar"],
)
def test_xarray_decodes_a_coordinate_of_any_kind(tmp_path, values):
    coordinates = {"row": Coordinate((0,), values), "one": Coordinate((), values[:1].reshape(()))}
    store(tmp_path / "a.zarr", ramp(4, 5), georeferencing=Georeferencing(coordinates=coordinates))
    result = open_zarr(tmp_path / "a.zarr")
    assert_array_equal(result.row, values)
    assert result.one.values == values[0]


def test_ome_zarr_keeps_its_scales_and_gains_a_pyramid(tmp_path):
    pixels = noise(2, 8, 4200)
    axes = [{"name": "c", "type": "channel"}] + [{"name": n, "type": "space", "unit": "micrometer"} for n in "yx"]
    placing = [{"type": "scale", "scale": [1, 0.5, 0.25]}, {"type": "translation", "translation": [0, 100, 200]}]
    multiscale = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": placing}]}
    group = zarr.create_group(tmp_path / "in.zarr", attributes={"ome": {"version": "0.5", "multiscales": [multiscale]}})
    group.create_array("0", data=pixels, dimension_names=list("cyx"))
    tiler.run(model(pool(X)), tmp_path / "in.zarr", tmp_path / "out.zarr")
    result = zarr.open(tmp_path / "out.zarr")
    (found,) = result.attrs["ome"]["multiscales"]
    assert found["axes"] == axes
    assert [dataset["path"] for dataset in found["datasets"]] == ["0", "1", "2"]
    for level, dataset in enumerate(found["datasets"]):
        scale, translation = dataset["coordinateTransformations"]
        assert (scale["scale"], translation["translation"]) == ([1, 2**level, 2**level / 2], [0, 100.25, 200.125])
        pooled = pixels.reshape(2, 4, 2, 2100, 2).max(axis=(2, 4))
        assert_array_equal(result[dataset["path"]], pooled[:, :: 2**level, :: 2**level])
