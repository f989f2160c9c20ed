import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.io import writers
from tests.io.helpers import cut, ramp, read
from tiler.errors import OptionError, SourceError
from tiler.geometry import Box
from tiler.io.opening import open_raster

PIXELS = ramp(5, 7, 3, dtype="int16") * 97 - 300
MAP = "map info = {UTM, 1, 1, 500000, 4000000, 10, 10, 33, North, WGS-84, units=Meters, rotation=30}\n"


def edit(path, change):
    header = path.with_suffix(".hdr")
    changed = change(header.read_text())
    header.write_bytes(changed if isinstance(changed, bytes) else changed.encode())
    return path


def without(*keys):
    return lambda text: re.sub(rf"(?m)^({'|'.join(keys)}) *=.*\n", "", text)


@pytest.mark.parametrize("interleave", writers.ENVI_AXES)
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("offset", [0, 129])
def test_every_layout_is_the_same_array(tmp_path, interleave, order, offset):
    path = writers.envi(tmp_path / "a.img", PIXELS, interleave, order, offset)
    assert_array_equal(writers.read_with_rasterio(path), PIXELS)
    assert_array_equal(open_raster(path)[:], PIXELS, strict=True)
    assert_array_equal(open_raster(tmp_path / "a.hdr")[:], PIXELS, strict=True)


@pytest.mark.parametrize("dtype", writers.ENVI_TYPES)
def test_every_data_type(tmp_path, dtype):
    pixels = ramp(5, 7, 3, dtype=dtype)
    assert_array_equal(open_raster(writers.envi(tmp_path / "a.img", pixels))[:], pixels, strict=True)


@pytest.mark.parametrize("interleave", writers.ENVI_AXES)
@pytest.mark.parametrize("bands", [None, [3, 4, 5, 0, 0, 31, *range(10, 20)], [7, 2]])
@pytest.mark.parametrize("size", [(9, 2048), (2, 700), (40, 300)])
def test_a_wide_cube_of_many_bands(tmp_path, interleave, bands, size):
    pixels = ramp(20, 2048, 32)
    source = open_raster(writers.envi(tmp_path / "a.img", pixels, interleave)).source
    for window in cut(Box.of(pixels.shape), size):
        assert np.array_equal(read(source, window, bands), pixels[window.slices][:, :, bands or slice(None)])


AS_PEOPLE_SAVE_IT = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Latin-1": lambda text: text.replace("a test", "Z\xfcrich, in \xb5m").encode("latin-1"),
    "upper case": str.upper,
    "lower case": str.lower,
    "title case": str.title,
    "no spaces": lambda text: re.sub(" *= *", "=", text),
    "tabs": lambda text: text.replace("=", "\t=\t").replace("\n", " \n\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n").rstrip(),
    "comments": lambda text: text.replace("\nsamples = 7", "\n; bands = {9\nsamples = 7 ; columns"),
    "a title": lambda text: "# \u0441\u0446\u0435\u043d\u0430\n" + text,
    "quotes": lambda text: text.replace("= bip", '= "bip"'),
    "entries in the description": lambda text: text.replace("a test", "a test {1}\nbands = 9\nlines = 2"),
    "a long line": lambda text: text.replace("\nsamples", f"\nfwhm = {{{'1.0, ' * 4000}1.0}}\nsamples"),
    "optional keys absent": without("header offset", "file type"),
}


@pytest.mark.parametrize("change", AS_PEOPLE_SAVE_IT)
def test_headers_as_people_save_them(tmp_path, change):
    path = writers.envi(tmp_path / "a.img", PIXELS, "bip", ">", more=MAP + "data ignore value = -300\n")
    with writers.open_quietly(path) as dataset:
        crs, transform = dataset.crs, tuple(dataset.transform)[:6]
    raster = open_raster(edit(path, AS_PEOPLE_SAVE_IT[change]))
    assert_array_equal(raster[:], PIXELS, strict=True)
    assert (raster.nodata, raster.georeferencing.transform) == ((-300,) * 3, transform)
    assert crs == raster.georeferencing.crs


@pytest.mark.parametrize("key", ["samples", "lines", "bands", "data type", "interleave", "byte order", "header offset"])
def test_a_header_that_leaves_the_layout_open_says_so(tmp_path, key):
    path = edit(writers.envi(tmp_path / "a.img", PIXELS, "bip", offset=8), without(key))
    with pytest.raises(SourceError, match=f"a.hdr leaves the layout open: it has no '{key}'"):
        open_raster(path)


def test_keys_that_cannot_matter_may_be_absent(tmp_path):
    byte_band = ramp(5, 7, 1, dtype="uint8")
    path = edit(writers.envi(tmp_path / "a.img", byte_band), without("interleave", "byte order"))
    assert_array_equal(open_raster(path)[:], byte_band)
    assert_array_equal(
        open_raster(edit(writers.envi(tmp_path / "b.bil", PIXELS, "bil"), without("interleave")))[:], PIXELS
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= bsq", "= tiles", "bsq, bil or bip"),
        ("type = 2", "type = 6", "data type = 6"),
        ("samples = 7", "samples = 7,000", "whole number"),
        ("samples = 7", "samples = 7\nsamples = 5", "more than once"),
        ("samples = 7", "samples = 8", "a.img is truncated"),
        ("test}", "test", "not closed"),
        ("ENVI\n", "", "not an ENVI header"),
        ("Standard", "Spectral Library", "file type"),
        ("bands ", "major frame offsets = {4, 0}\nbands ", "frames"),
        ("bands ", "data ignore value = -9999,5\nbands ", "one number"),
    ],
)
def test_a_header_that_cannot_be_right_is_refused_at_open(tmp_path, old, new, message):
    with pytest.raises(SourceError, match=message):
        open_raster(edit(writers.envi(tmp_path / "a.img", PIXELS), lambda text: text.replace(old, new)))


def test_finding_the_other_file(tmp_path):
    data, header = writers.envi(tmp_path / "a.v1.cube", PIXELS), tmp_path / "a.v1.hdr"
    (tmp_path / "a.v1.png").touch()
    assert open_raster(header).files == (data, header)
    (tmp_path / "a.v1.other").touch()
    with pytest.raises(SourceError, match=r"a\.v1\.cube or a\.v1\.other"):
        open_raster(header)
    header = header.rename(tmp_path / "a.v1.cube.HDR")
    assert open_raster(header).files == open_raster(data).files == (data, header)
    data.unlink()
    with pytest.raises(SourceError, match="no data file"):
        open_raster(header)


def test_a_declared_scale_is_noted_and_not_applied(tmp_path):
    raster = open_raster(writers.envi(tmp_path / "a.img", PIXELS, more="reflectance scale factor = 10000\n"))
    assert_array_equal(raster[:], PIXELS, strict=True)
    assert "scale 0.0001 and offset 0, which is not applied" in raster.notes[0]
    with pytest.raises(OptionError, match="says its own order"):
        open_raster(raster, axes="BHW")
