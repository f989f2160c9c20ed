import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_array_equal

from tests.io.helpers import Lazy, quick, ramp
from tiler.errors import OptionError, SourceError, TilerError
from tiler.io.opening import open_raster

PIXELS = ramp(9, 11, 4)


@pytest.mark.parametrize("chunks", [None, (4, 3, 4)])
@settings(quick, max_examples=150)
@given(key=basic_indices(PIXELS.shape, allow_newaxis=True))
def test_slicing_is_numpys(chunks, key):
    assert_array_equal(open_raster(Lazy(PIXELS, chunks))[key], PIXELS[key], strict=True)


@pytest.mark.parametrize("key", [np.s_[2:5, 3:7, 1:3], np.s_[::-4, 2], np.s_[3:3]])
def test_slicing_reads_only_what_is_asked(key):
    lazy = Lazy(PIXELS)
    open_raster(lazy)[key]
    assert lazy.touched.sum() == lazy.touched[key].sum() == PIXELS[key].size


@pytest.mark.parametrize("key", [9, (0, 0, 0, 0), [1, 2], 1.5, True, np.s_[::0], (..., ...), PIXELS > 0])
def test_bad_index(key):
    with pytest.raises(TilerError) as refusal:
        open_raster(PIXELS)[key]
    assert isinstance(refusal.value, IndexError)


@pytest.mark.parametrize("wrap", [np.asarray, Lazy])
def test_two_dimensions_are_one_band(wrap):
    assert_array_equal(open_raster(wrap(PIXELS[:, :, 0]))[:], PIXELS[:, :, :1])
    assert_array_equal(open_raster(wrap(PIXELS[:, :, 0].T), axes="wh")[:], PIXELS[:, :, :1])


def test_a_raster_is_reopened_only_for_new_options(tmp_path):
    np.save(tmp_path / "a.npy", PIXELS)
    raster = open_raster(tmp_path / "a.npy")
    assert repr(raster) == f"<Raster 9x11x4 float32 from {tmp_path / 'a.npy'}>"
    assert open_raster(raster) is raster
    reopened = open_raster(raster, axes="BHW")
    assert (reopened.shape, reopened.path) == ((11, 4, 9), raster.path)


@pytest.mark.parametrize(("chunks", "blocks"), [(None, None), ((1, 5, 2), (5, 2)), (((9,), (6, 5), (3, 1)), (6, 3))])
def test_chunks_become_blocks(chunks, blocks):
    assert open_raster(Lazy(PIXELS, chunks), axes="BHW").source.blocks == blocks


@pytest.mark.parametrize(
    ("dims", "shape"),
    [
        (("band", "y", "x"), (11, 4, 9)),
        (("time", "Lon", "Lat"), (9, 4, 11, 1)),
        (("feature", "y", "x"), (11, 4, 9)),
        (("channel", "i", "j"), (11, 4, 9)),
        (("dim_0", "dim_1", "dim_2"), (9, 11, 4)),
    ],
)
def test_dimension_names_give_the_axes(dims, shape):
    lazy = Lazy(PIXELS)
    lazy.dims = dims
    assert open_raster(lazy).shape == shape
    assert open_raster(lazy, axes="HBW").shape == (9, 4, 11)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros(5), "HxW or HxWxB"),
        (np.zeros((1, 3, 4, 5)), "axes='TBHW'"),
        (np.zeros((0, 3)), "at least 1"),
        (np.zeros((2, 2), complex), "complex128"),
        (np.zeros((2, 2), object), "object"),
        (np.ma.masked_equal(PIXELS, 3), "filled"),
        ([[1, 2]], "from a list"),
        (None, "NoneType"),
        ("missing.npy", "No such file"),
        ("scheme://bucket/a.nc", "URL"),
        (__file__, "one of .npy .npz .zarr"),
    ],
)
def test_what_is_no_raster_is_refused(source, message):
    with pytest.raises(SourceError, match=message):
        open_raster(source)


@pytest.mark.parametrize(
    "options",
    [
        {"axes": "HW"},
        {"axes": "HHB"},
        {"axes": (2, 0, 1)},
        {"variable": "a"},
        {"variable": 1},
        {"level": 1},
        {"level": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        open_raster(PIXELS, **options)


def test_a_sliceable_that_misbehaves_is_named():
    lazy = Lazy(PIXELS)
    raster = open_raster(lazy)
    lazy.pixels = PIXELS[:1]  # which would broadcast silently
    with pytest.raises(SourceError, match=r"gave shape \(1, 11, 4\)"):
        raster[:]
    lazy.pixels = None
    with pytest.raises(SourceError, match=r"\[2:4, 0:11\] of the Lazy: TypeError"):
        raster[2:4]


@pytest.mark.parametrize("wrap", [np.asarray, Lazy])
@settings(quick, max_examples=60)
@given(key=basic_indices((2, 5, 3, 6, 4), allow_newaxis=True))
def test_further_axes_come_in_front(wrap, key):
    stored = ramp(2, 4, 3, 5, 6)
    raster, expected = open_raster(wrap(stored), axes="TCYZX"), stored.transpose(0, 3, 2, 4, 1)
    assert [(axis.name, axis.size) for axis in raster.further_axes] == [("time", 2), ("z", 5)]
    assert_array_equal(raster[key], expected[key], strict=True)
    assert_array_equal(open_raster(raster.plane((1, -1)), scale=2)[:], 2 * expected[1, -1])


@pytest.mark.parametrize("index", [(), (2,), (0, 0), 0, (slice(1),)])
def test_a_plane_that_is_not_there(index):
    with pytest.raises(IndexError):
        open_raster(ramp(2, 4, 3), axes="THW").plane(index)


def test_masked_slices_are_not_read_as_data():
    with pytest.raises(SourceError, match="masked values"):
        open_raster(Lazy(np.ma.masked_equal(PIXELS, 3)))[:]


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.tif", "rasterio", "geo"), ("a.h5", "h5py", "hdf5"), ("a.mat", "scipy.io.matlab", "matlab")],
)
def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch, name, module, extra):
    (tmp_path / name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(TilerError, match=rf'pip install "\.\[{extra}\]"'):
        open_raster(tmp_path / name)


def test_libraries_are_imported_on_first_use():
    libraries = {"zarr", "rasterio", "h5py", "scipy", "xarray", "fsspec", "pyproj"}
    code = f"import sys, tiler.io.opening, tiler.io.sinks; sys.exit(bool({libraries} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
