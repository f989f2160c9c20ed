import numpy as np
import pytest
import rasterio
import rasterio.shutil
from numpy.testing import assert_array_equal
from PIL import Image

from tests.io import writers
from tests.io.helpers import cut, full_disk, ramp, read
from tiler.errors import BudgetError, OptionError, SourceError
from tiler.geometry import Box
from tiler.io.gdal_source import GdalSource
from tiler.io.opening import open_raster

PIXELS = ramp(40, 70, 3, dtype="uint8")


@pytest.mark.parametrize(
    ("options", "blocks"),
    [({"blockysize": 1}, (1, 70)), ({"tiled": True, "blockxsize": 32, "blockysize": 16}, (16, 32))],
)
def test_blocks_are_the_files(tmp_path, options, blocks):
    raster = open_raster(writers.gdal(tmp_path / "a.tif", PIXELS, compress="deflate", **options))
    assert (raster.source.blocks, raster.georeferencing, raster.nodata, raster.scratch_bytes) == (blocks, None, None, 0)


@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.jpg", {}), ("a.tif", {"compression": "tiff_lzw", "strip_size": 1 << 30})]
)
def test_what_only_decodes_forwards_is_decoded_once_and_only_as_far_as_needed(tmp_path, monkeypatch, name, options):
    Image.fromarray(ramp(2100, 700, 3, dtype="uint8")).save(tmp_path / name, **options)
    expected, decoded, decode = writers.read_with_rasterio(tmp_path / name), [], GdalSource.read
    monkeypatch.setattr(
        GdalSource, "read", lambda self, box, out: (decoded.extend(range(*box.rows)), decode(self, box, out))
    )
    raster = open_raster(tmp_path / name)
    assert (decoded, raster.scratch_bytes) == ([], expected.nbytes)
    assert_array_equal(raster[:5], expected[:5])
    assert len(decoded) < 2100
    for window in reversed(cut(Box.of(expected.shape), (500, 300))):
        assert_array_equal(read(raster.source, window), expected[window.slices])
    assert decoded == list(range(2100))


def test_a_full_scratch_disk_is_named_and_can_be_recovered_from(tmp_path, monkeypatch):
    raster = open_raster(writers.gdal(tmp_path / "a.png", PIXELS))
    raster.use_scratch(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("tiler.io.spool.write_rows", full_disk)
        with pytest.raises(BudgetError, match=f"{tmp_path}, which failed: No space"):
            raster[:]
    assert_array_equal(raster[:], PIXELS)
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


def test_a_decoder_that_holds_the_image_says_so(tmp_path):
    plain = open_raster(writers.gdal(tmp_path / "a.jpg", PIXELS))
    progressive = open_raster(writers.gdal(tmp_path / "b.jpg", PIXELS, progressive=True))
    assert progressive.resident_bytes == plain.resident_bytes + 2 * PIXELS.size


@pytest.mark.parametrize("name", ["b.tif", "b.png", "b.jpg", "b.jp2", "a.tif.msk", "a.tif.ovr"])
def test_a_vrt_is_refused_under_any_name(tmp_path, name):
    other = writers.gdal(tmp_path / "other.tif", PIXELS, **writers.UTM)
    writers.gdal(tmp_path / "a.tif", PIXELS)
    rasterio.shutil.copy(other, tmp_path / name, driver="VRT")
    with pytest.raises(SourceError, match=name):
        open_raster(tmp_path / name[:5])


def test_gdals_cache_is_bounded_while_we_read_and_the_callers_afterwards(tmp_path, monkeypatch):
    raster, limits = open_raster(writers.gdal(tmp_path / "a.tif", PIXELS)), []
    monkeypatch.setattr(
        "tiler.io.gdal_source.copy_bands", lambda *_: limits.append(rasterio.env.get_gdal_config("GDAL_CACHEMAX"))
    )
    before = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    raster.source.read(Box.of(PIXELS.shape), np.empty(PIXELS.shape))
    assert limits[0] < raster.bytes_per_reader < 16 << 20
    assert rasterio.env.get_gdal_config("GDAL_CACHEMAX") == before


def test_a_second_reader_never_opens_a_file_that_has_replaced_the_first(tmp_path, monkeypatch):
    raster = open_raster(writers.gdal(tmp_path / "a.tif", PIXELS))
    writers.gdal(tmp_path / "b.tif", PIXELS + 1).replace(tmp_path / "a.tif")
    monkeypatch.setattr("tiler.io.gdal_source.copy_bands", lambda *_: raster[:])  # while the first handle is lent
    with pytest.raises(SourceError, match="has changed"):
        raster.source.read(Box.of(PIXELS.shape), np.empty(PIXELS.shape))


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_band_is_the_validity(tmp_path, internal):
    mask = PIXELS[:, :, 0] > 99
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        raster = open_raster(writers.gdal(tmp_path / "a.tif", PIXELS, mask=mask))
    assert_array_equal(read(raster.validity, Box.of(mask.shape))[:, :, 0] != 0, mask)
    assert set(raster.files) == set(tmp_path.iterdir())


def test_a_transparent_colour_masks_only_pixels_that_match_in_every_band(tmp_path):
    Image.fromarray(np.array([[[0, 0, 0], [255, 0, 0]]], "uint8")).save(tmp_path / "a.png", transparency=(0, 0, 0))
    raster = open_raster(tmp_path / "a.png")
    assert (raster.nodata, read(raster.validity, Box.of((1, 2))).ravel().tolist()) == (None, [0, 255])


def test_alpha_stays_a_band(tmp_path):
    path = writers.gdal(tmp_path / "a.tif", ramp(4, 5, 4, dtype="uint8"))
    raster = open_raster(path)
    assert (raster.shape[2], raster.alpha_band, raster.validity) == (4, 3, None)
    assert open_raster(path, offset=[1, 1, 1, 0]).alpha_band == 3
    assert open_raster(path, offset=[1] * 4).alpha_band is None
    with pytest.raises(OptionError, match="tagged alpha"):
        open_raster(path, offset=1)


def test_a_tiff_of_several_pages_lists_them(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.tif", append_images=[Image.fromarray(PIXELS[:9])])
    with pytest.raises(SourceError, match=r"variable=.*'1' \(70P x 40L x 3B\), '2' \(70P x 9L"):
        open_raster(tmp_path / "a.tif")
    assert_array_equal(open_raster(tmp_path / "a.tif", variable="2")[:], PIXELS[:9])


def test_band_files_keep_their_own_nodata_scale_and_masks(tmp_path):
    first, second = PIXELS[:, :, :1], PIXELS[:, :, 1:2].astype("int16") - 9
    files = [
        writers.gdal(tmp_path / "a.tif", first, **writers.UTM),
        writers.gdal(tmp_path / "b.tif", second, nodata=-8, **writers.UTM),
    ]
    raster = open_raster(files)
    assert_array_equal(raster[:], np.dstack([first, second]), strict=True)
    assert (raster.nodata, raster.files) == ((None, -8), tuple(files))
    assert raster.georeferencing == open_raster(files[0]).georeferencing
    assert_array_equal(open_raster(raster, scale=[2, 3])[0, :2], [[0, np.nan], [6, -15]])
    masks = [first[:, :, 0] > 50, first[:, :, 0] < 200]
    masked = [writers.gdal(tmp_path / f"{at}.tif", first, mask=mask, **writers.UTM) for at, mask in enumerate(masks)]
    assert_array_equal(read(open_raster(masked).validity, Box.of(first.shape))[:, :, 0], masks[0] & masks[1])
    assert_array_equal(read(open_raster([files[0], masked[0]]).validity, Box.of(first.shape))[:, :, 0], masks[0])


@pytest.mark.parametrize(
    ("rows", "changed", "listed"),
    [
        (20, {}, "20x70"),
        (40, {"transform": rasterio.Affine(20, 0, 500000, 0, -20, 4000000)}, "20 by 20"),
        (40, {"transform": rasterio.Affine(10, 0, 500005, 0, -10, 4000000)}, "500005"),
        (40, {"crs": "EPSG:32634"}, "zone 34N"),
        (40, {"crs": None, "transform": None}, "no CRS"),
    ],
)
def test_band_files_on_different_grids_are_listed(tmp_path, rows, changed, listed):
    first = writers.gdal(tmp_path / "a.tif", PIXELS[:, :, :1], **writers.UTM)
    second = writers.gdal(tmp_path / "b.tif", PIXELS[:rows, :, :1], **writers.UTM | changed)
    with pytest.raises(SourceError, match=rf"different grids.*\n.*a\.tif: 40x70.*\n.*b\.tif: .*{listed}"):
        open_raster([first, second])


def test_a_list_takes_single_bands(tmp_path):
    with pytest.raises(SourceError, match=r"a\.tif has shape \(40, 70, 3\)"):
        open_raster([writers.gdal(tmp_path / "a.tif", PIXELS)] * 2)
