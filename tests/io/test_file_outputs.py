"""What users' tools find in each file, and what lies beside it."""

import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray  # noqa: F401  (adds .rio)
import tifffile
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio import CRS, Affine

import tiler
from tests.graphs import image, model
from tests.io.helpers import box, full_disk, ramp, sink_for, store
from tiler.errors import MissingExtraError, OptionError, SinkError
from tiler.io.coordinates import Coordinate
from tiler.io.georeferencing import Georeferencing
from tiler.io.protocols import FurtherAxis, LabelClass

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

WHERE = Georeferencing(CRS.from_epsg(32633).to_wkt(), (10, 0, 500000, 0, -10, 4000000))
CLASSES = (LabelClass(0, "open water", (0, 0, 255)), LabelClass(2, "<forêt> & =co"))
LABELS = np.array([[0, 2, 255], [2, 0, 0]], "uint8")
AS_LABELS = {"is_labels": True, "nodata": 255, "classes": CLASSES}
BYTES = ramp(20, 30, dtype="uint8")


def save(folder, name, pixels, *valid, **options):
    store(folder / name, pixels, *valid, cog=name == "cog.tif", **options)
    return folder / name


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("name", ["a.tif", "cog.tif"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "int32", "int64", "float16", "float32", ">f8"])
def test_a_geotiff_is_tiled_and_compressed_and_has_no_alpha(tmp_path, name, dtype):
    pixels = (np.random.default_rng(0).normal(size=(70, 530, 4)) * 40).astype(dtype)
    with rasterio.open(save(tmp_path, name, pixels.astype(pixels.dtype.newbyteorder("=")))) as dataset:
        assert_array_equal(np.moveaxis(dataset.read(), 0, -1), pixels)
        assert (dataset.profile["tiled"], dataset.profile["compress"]) == (True, "deflate")
        assert "alpha" not in [meaning.name for meaning in dataset.colorinterp]
    with tifffile.TiffFile(tmp_path / name) as tiff:
        assert not tiff.is_bigtiff
        assert tiff.pages[0].bitspersample == 8 * pixels.itemsize
    assert names(tmp_path) == [name]


def test_a_geotiff_that_may_pass_4_gib_is_a_bigtiff_from_the_start(tmp_path):
    zeros = np.broadcast_to(np.float32(0), (50_000, 50_000))
    sink = sink_for(tmp_path / "a.tif", zeros)
    sink.open()
    with tifffile.TiffFile(tmp_path / "a.tif.partial" / "output" / "a.tif") as tiff:
        assert tiff.is_bigtiff
    sink.write(box(0, 50_000, 0, 49_664), zeros[:, :49_664])
    sink.write(box(0, 50_000, 49_664, 50_000), np.broadcast_to(np.float32(7), (50_000, 336)))
    sink.commit()
    with rasterio.open(tmp_path / "a.tif") as dataset:
        assert_array_equal(dataset.read(1, window=((49_999, 50_000), (49_663, 49_665))), [[0, 7]])


@pytest.mark.parametrize("core", [96, 97, None])
def test_each_tile_is_written_once(tmp_path, core):
    pixels = ramp(1100, 1300, 2)
    tiler.run(model(image(2).Relu()), pixels, tmp_path / "a.tif", core=core, threads=4)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert_array_equal(tiff.asarray(), pixels)
        starts, sizes = np.array(sorted(zip(tiff.pages[0].dataoffsets, tiff.pages[0].databytecounts, strict=True))).T
    assert len(starts) > 4
    assert_array_equal(starts[1:], (starts + sizes)[:-1])  # a second write would leave a gap
    assert starts[0] < 2000


@pytest.mark.parametrize("name", ["a.tif", "cog.tif", "a.png"])
def test_labels_have_names_colours_and_nodata(tmp_path, name):
    with rasterio.open(save(tmp_path, name, LABELS, **AS_LABELS)) as dataset:
        assert_array_equal(dataset.read(1), LABELS)
        assert_array_equal(dataset.read_masks(1) == 0, LABELS == 255)
        assert dataset.colormap(1)[0] == (0, 0, 255, 255)
        assert dataset.colormap(1)[2][:3] not in [(0, 0, 0), (0, 0, 255)]
        assert name == "a.png" or dataset.tags(1)["CLASS_2"] == CLASSES[1].name
        rasterio.shutil.copy(dataset, tmp_path / "seen.vrt", driver="VRT")  # rasterio shows category names only so
    categories = re.findall("<Category>(.*)</Category>", (tmp_path / "seen.vrt").read_text("utf-8"))
    assert categories == ["open water", "", "&lt;forêt&gt; &amp; =co"]


def test_a_png_of_labels_is_coloured_and_transparent_where_there_are_none(tmp_path):
    with Image.open(save(tmp_path, "a.png", LABELS, **AS_LABELS)) as picture:
        assert_array_equal(picture, LABELS)
        shown = np.asarray(picture.convert("RGBA"))
    assert shown[0, 0].tolist() == [0, 0, 255, 255]
    assert_array_equal(shown[:, :, 3] == 0, LABELS == 255)


@pytest.mark.parametrize("name", ["a.tif", "cog.tif", "a.png", "a.jpg"])
def test_a_quantised_output_says_what_its_codes_stand_for(tmp_path, name):
    channels = ("r", "g", "b & c")
    path = save(tmp_path, name, ramp(8, 8, 3, dtype="uint8"), value_range=(-1, 1), channel_names=channels)
    with rasterio.open(path) as dataset:
        assert_allclose((dataset.scales, dataset.offsets), [[2 / 255] * 3, [-1] * 3])
        assert (dataset.descriptions, dataset.nodata) == (channels, None)


def test_a_cogs_overviews_hold_no_label_that_the_image_lacks(tmp_path):
    labels = (np.random.default_rng(0).integers(0, 2, (1100, 1200)) * 2).astype("uint8")
    with rasterio.open(save(tmp_path, "cog.tif", labels, **AS_LABELS)) as dataset:
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert dataset.overviews(1) == [2, 4]
    with rasterio.open(tmp_path / "cog.tif", overview_level=1) as overview:
        assert np.unique(overview.read()).tolist() == [0, 2]


@pytest.mark.parametrize("name", ["a.npy", "a.zarr", "a.ome.zarr", "a.tif", "cog.tif", "a.jpg"])
def test_what_a_mask_hides_is_missing_in_the_next_run(tmp_path, name):
    result = tiler.run(model(image(1).Relu()), save(tmp_path, name, BYTES, BYTES > 9))
    assert_array_equal(np.isnan(result[:, :, 0]), BYTES <= 9)


def test_the_plan_says_what_a_format_leaves_out(tmp_path):
    plan = tiler.plan(model(image(1).Relu()), save(tmp_path, "a.tif", BYTES, georeferencing=WHERE), tmp_path / "a.npy")
    assert "a.npy holds no georeferencing" in str(plan)


def test_a_jpeg_of_many_strips_is_one_picture_to_other_readers(tmp_path):
    rows, columns = np.indices((333, 1001))
    pixels = np.dstack([rows // 2, columns // 4, (rows + columns) // 6]).astype("uint8")
    with Image.open(save(tmp_path, "a.jpg", pixels)) as picture:
        assert_allclose(np.asarray(picture, float), pixels, atol=4)


def test_cog_needs_a_geotiff(tmp_path):
    with pytest.raises(OptionError, match=r"\.tif"):
        tiler.plan(model(image(1).Relu()), BYTES, tmp_path / "a.zarr", cog=True)


def test_class_0_is_never_missing_in_zarr(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        path = save(tmp_path, "a.zarr", LABELS, georeferencing=WHERE, **AS_LABELS)
        decoded = xarray.open_dataarray(path, engine="zarr", decode_coords="all")
    assert_array_equal(zarr.open(path)["output"], LABELS, strict=True)
    assert_array_equal(decoded, np.where(LABELS == 255, np.nan, LABELS))
    assert (decoded.flag_values, decoded.class_names) == ([0, 2], [label.name for label in CLASSES])
    assert xarray.open_zarr(path, mask_and_scale=False)["output"].rio.nodata == 255
    zeros = np.zeros((3, 4), "uint8")
    assert_array_equal(xarray.open_zarr(save(tmp_path, "b.zarr", zeros))["output"], zeros, strict=True)


def test_xarray_reads_scale_mask_channels_and_time_from_zarr(tmp_path):
    codes, valid, day = ramp(4, 5, 2, dtype="uint8"), ramp(4, 5) > 2, np.array(["2020-05-06"], "M8[ns]")
    spec = {"value_range": (0, 1), "channel_names": ("a", "b"), "further_axes": (FurtherAxis("time", 1, day),)}
    sink = sink_for(tmp_path / "a.zarr", codes, has_mask=True, georeferencing=WHERE, **spec)
    sink.open()
    sink.write(box(0, 4, 0, 5), codes, valid, (0,))
    assert sink.commit().shape == (1, 4, 5, 2)
    result = xarray.open_zarr(tmp_path / "a.zarr")["output"].sel(time="2020-05-06", band="b")
    assert_allclose(result.where(result.valid), np.where(valid, codes[:, :, 1] / 255, np.nan))


def test_rioxarray_writes_a_zarr_output_out_again(tmp_path):
    path = save(tmp_path, "a.zarr", ramp(4, 5, 3), georeferencing=WHERE, nodata=np.nan)
    xarray.open_zarr(path)["output"].rio.to_raster(tmp_path / "again.tif")
    with rasterio.open(tmp_path / "again.tif") as dataset:
        assert (dataset.count, dataset.transform, np.isnan(dataset.nodata)) == (3, Affine(*WHERE.transform), True)


@pytest.mark.parametrize("layout", [{"chunks": (128, 128, 1)}, {"chunks": (64, 64, 1), "shards": (192, 192, 1)}])
def test_threads_lose_nothing_in_the_callers_chunks(tmp_path, layout):
    out = zarr.create_array(tmp_path, shape=(384, 384, 1), dtype="float32", **layout)
    tiler.run(model(image(1).Relu()), np.ones((384, 384), "float32"), out, core=96, threads=4)
    assert out[:].sum() == 147456


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "spec", "fix"),
    [
        ("a.png", (4, 4, 3), "float32", {}, 'dtype="uint8"'),
        ("a.png", (4, 4), "int32", {"is_labels": True}, "Write a .tif"),
        ("a.png", (4, 4, 5), "uint8", {}, 'has 5. Pass output="labels"'),
        ("a.png", (4, 4, 4), "uint8", {"has_mask": True}, "none left"),
        ("a.jpg", (4, 4, 3), "uint16", {}, 'dtype="uint8"'),
        ("a.jpg", (4, 4, 4), "uint8", {}, "1 or 3 channels"),
        ("a.jpg", (4, 4), "uint8", {"is_labels": True}, "lossy"),
        ("a.jpg", (4, 70_000), "uint8", {}, "65,500"),
        ("a.tif", (4, 4), "int64", {"nodata": 2**63 - 1}, "would round"),
        ("a.ome.zarr", (4, 4), "uint8", {"georeferencing": WHERE}, "without .ome"),
        ("a.ome.zarr", (4, 4), "uint8", {"further_axes": (FurtherAxis("member", 2),)}, "axes member"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_any_work(tmp_path, name, shape, dtype, spec, fix):
    with pytest.raises(SinkError, match=fix):
        sink_for(tmp_path / name, np.zeros(shape, dtype), **spec)


@pytest.mark.parametrize("module", ["rasterio", "tifffile", "imagecodecs"])
def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[geo\]"'):
        sink_for(tmp_path / "a.tif", BYTES)


@pytest.mark.parametrize(
    ("name", "stale"),
    [
        ("a.tif", ["a.tif.aux.xml", "a.tif.ovr", "a.tif.msk", "a.TFW", "a.tifw", "a.wld", "a.RPB"]),
        ("a.png", ["a.png.aux.xml", "a.pgw", "a.png.ovr"]),
        ("a.jpg", ["a.jpg.aux.xml", "a.jgw", "a.jpg.msk"]),
        ("a.npy", ["a.npy.valid.npy"]),
    ],
)
def test_no_sidecar_outlives_its_output(tmp_path, name, stale):
    save(tmp_path, name, BYTES, BYTES > 9, georeferencing=WHERE)
    for sidecar in [*stale, "a.txt"]:
        (tmp_path / sidecar).touch()
    save(tmp_path, name, BYTES, overwrite=True)
    assert names(tmp_path) == [name, "a.txt"]


def test_a_sidecar_of_another_raster_is_neither_removed_nor_inherited(tmp_path):
    Image.fromarray(BYTES).save(tmp_path / "a.jpg")
    (tmp_path / "a.wld").write_text("1\n0\n0\n-1\n0\n0\n")
    with pytest.raises(SinkError, match=r"a\.wld would describe both a\.jpg and a\.png"):
        save(tmp_path, "a.png", BYTES, overwrite=True)
    with rasterio.open(save(tmp_path, "a.png", BYTES, georeferencing=WHERE)) as dataset:
        assert dataset.transform == Affine(*WHERE.transform)
    (tmp_path / "a.wld").rename(tmp_path / "a.jgw")
    with pytest.raises(SinkError, match=r"a\.jgw would describe both a\.jpg and a\.jpeg"):
        save(tmp_path, "a.jpeg", BYTES, overwrite=True)


def test_further_axes_of_one_plane_fit_a_geotiff(tmp_path):
    source = xarray.DataArray(BYTES[None], dims=("time", "y", "x"))
    tiler.run(model(image(1).Relu()), source, tmp_path / "a.tif")
    assert_array_equal(tifffile.imread(tmp_path / "a.tif"), BYTES)


def test_no_file_of_the_input_is_replaced(tmp_path):
    valid = save(tmp_path, "a.npy", BYTES, BYTES > 9).with_name("a.npy.valid.npy")
    with pytest.raises(SinkError, match="is the input"):
        sink_for(tmp_path / "a.npy", BYTES, overwrite=True, source=valid)
    bands = [save(tmp_path, name, BYTES, georeferencing=WHERE) for name in ("red.tif", "green.tif")]
    with pytest.raises(SinkError, match="is the input"):
        sink_for(bands[1], BYTES, overwrite=True, source=bands)


@pytest.mark.parametrize("failing", range(6))
def test_a_picture_and_its_sidecars_are_replaced_together(tmp_path, monkeypatch, failing):
    save(tmp_path, "a.png", BYTES, georeferencing=WHERE)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    rename, calls = Path.rename, iter(range(99))
    monkeypatch.setattr(Path, "rename", lambda old, new: (full_disk if next(calls) == failing else rename)(old, new))
    with pytest.raises(SinkError, match="No space"):
        save(tmp_path, "a.png", ~BYTES, georeferencing=Georeferencing(transform=(1, 0, 5, 0, 1, 5)), overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_sidecars_are_found_through_a_link(tmp_path):
    (tmp_path / "link.png").symlink_to(save(tmp_path, "a.png", BYTES))
    save(tmp_path, "link.png", BYTES, georeferencing=WHERE, overwrite=True)
    for name in ("a.png", "link.png"):
        with rasterio.open(tmp_path / name) as dataset:
            assert dataset.crs.to_epsg() == 32633
    save(tmp_path, "link.png", BYTES, overwrite=True)
    assert names(tmp_path) == ["a.png", "link.png"]


@pytest.mark.parametrize("name", ["cog.tif", "a.png", "a.jpg"])
@pytest.mark.parametrize("end", ["commit", "abort"])
def test_staging_is_in_scratch_and_is_removed(tmp_path, name, end):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    sink = sink_for(tmp_path / name, BYTES, cog=True, scratch=scratch)
    sink.open()
    sink.write(box(0, 20, 0, 30), BYTES)
    (staged,) = scratch.glob("*/*")
    assert 0 < staged.stat().st_size <= sink.scratch_bytes + 2000
    getattr(sink, end)()
    assert names(scratch) == []


@pytest.mark.parametrize("cog", [False, True])
def test_valid_nodata_draws_no_complaint(tmp_path, caplog, cog):
    pixels = ramp(20, 30, dtype="int16")
    assert_array_equal(store(tmp_path / "a.tif", pixels, nodata=32767, cog=cog)[..., 0], pixels)
    assert not caplog.records


def test_what_a_library_would_fail_on_is_refused_first(tmp_path):
    pixels = ramp(20, 30, dtype="uint8")
    with pytest.raises(SinkError, match="UTF-8"):
        sink_for(tmp_path / "\udcff.png", pixels)
    for name in ("output", "valid"):
        where = Georeferencing(coordinates={name: Coordinate((), np.array(1))})
        with pytest.raises(SinkError, match=f"coordinate '{name}'"):
            sink_for(tmp_path / "a.zarr", pixels, georeferencing=where, has_mask=True)
    if np.dtype(np.longdouble).itemsize > 8:
        with pytest.raises(SinkError, match=r"Write a \.npy"):
            sink_for(tmp_path / "a.zarr", pixels.astype(np.longdouble))
