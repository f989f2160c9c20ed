"""Zarr at s3:// URLs, from a server on loopback."""

import numpy as np
import pytest
import rasterio
import rioxarray
import s3fs
import zarr
from numpy.testing import assert_array_equal

import tiler
from tests.io import writers
from tests.io.helpers import ramp
from tiler.errors import SinkError, SourceError

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

PIXELS = ramp(40, 70, 3)


def copy(source, out=None, **options):
    return tiler.run(np.asarray, source, out, halo=0, **options)


@pytest.mark.parametrize(("name", "shards"), [("a", None), ("a.zarr", (40, 70, 3))])
def test_an_array(bucket, name, shards):
    zarr.create_array(f"{bucket}/{name}", data=PIXELS, chunks=(20, 35, 3), shards=shards)
    assert_array_equal(copy(f"{bucket}/{name}", core=16, threads=2), PIXELS)


@pytest.mark.parametrize(
    ("ending", "zarr_format", "consolidated"),
    [("a.zarr", 2, True), ("a.zarr/", 3, False), ("a.zarr/pixels", 3, True), ("a/pixels", 2, False)],
)
def test_a_group_keeps_its_georeferencing_and_nodata(tmp_path, bucket, zarr_format, consolidated, ending):
    scene = rioxarray.open_rasterio(writers.gdal(tmp_path / "a.tif", PIXELS[..., :1], nodata=3, **writers.UTM))
    root = f"{bucket}/{ending.partition('/')[0]}"
    scene.to_dataset(name="pixels").to_zarr(root, zarr_format=zarr_format, consolidated=consolidated)
    copy(f"{bucket}/{ending}", tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as out:
        assert {"crs": out.crs, "transform": out.transform} == writers.UTM
        assert_array_equal(out.read(1), np.where(PIXELS == 3, np.nan, PIXELS)[..., 0])


def test_what_is_absent_or_damaged_is_named(bucket):
    for url in (f"{bucket}/absent.zarr", f"{bucket}-absent/a.zarr"):
        with pytest.raises(SourceError, match=url):
            tiler.open(url)
    zarr.create_array(f"{bucket}/a.zarr", data=PIXELS, chunks=(20, 70, 3))
    s3fs.S3FileSystem().pipe(f"{bucket}/a.zarr/c/1/0/0", b"damage")
    with pytest.raises(SourceError, match=f"{bucket}/a.zarr"):
        copy(f"{bucket}/a.zarr")


def test_an_open_array_is_written_unless_it_is_the_input(bucket):
    source = zarr.create_array(f"{bucket}/a.zarr", data=PIXELS, chunks=(20, 35, 3))
    with pytest.raises(SinkError, match="input"):
        copy(f"{bucket}/a.zarr", source)
    out = zarr.create_array(f"{bucket}/b.zarr", shape=PIXELS.shape, dtype=PIXELS.dtype, chunks=(20, 35, 3))
    assert_array_equal(copy(f"{bucket}/a.zarr", out)[:], PIXELS)
