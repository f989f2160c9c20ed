"""Slides equal what tifffile reads, at the level that is asked for."""

import threading

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tiler
from tests.io import writers
from tiler.errors import OptionError, SourceError
from tiler.io.tiff_blocks import TiffBlockSource

RGB = np.random.default_rng(0).integers(0, 256, (963, 1202, 3), np.uint8)
LEVELS = [RGB, RGB[:960:4, :1200:4], RGB[:960:8, :1200:8]]
TILES = {"tile": (240, 240), "photometric": "rgb"}


def svs(path, pixel=0.2527):
    options = {"description": f"Aperio Image Library v12\n|AppMag = 40|MPP = {pixel}", "metadata": None}
    with tifffile.TiffWriter(path) as tiff:
        for at, level in enumerate(LEVELS):
            tiff.write(level, compression="jpeg", **TILES, **options)
            if not at:
                tiff.write(RGB[::20, ::20], **options)  # the thumbnail
        tiff.write(RGB[:30, :30], subfiletype=1, **options)  # the label
    return path


def ome_tiff(path, pixel=0.2527):
    sizes = {f"PhysicalSize{axis}{key}": value for axis in "XY" for key, value in (("", pixel * 1e3), ("Unit", "nm"))}
    with tifffile.TiffWriter(path, ome=True, bigtiff=True) as tiff:
        tiff.write(RGB[:30, :30], metadata={"Name": "label"})
        tiff.write(RGB, subifds=2, compression="zlib", metadata=sizes, **TILES)
        for level in LEVELS[1:]:
            tiff.write(level, subfiletype=1, compression="zlib", **TILES)
    return path


def plain(path, pixel=0.2527):
    with tifffile.TiffWriter(path) as tiff:
        for level in LEVELS:
            tiff.write(level, resolution=(1e4 / pixel,) * 2, resolutionunit="centimeter", compression="zstd", **TILES)
    return path


def area_mean(pixels, step, size):
    for axis in (0, 1):
        edges, old = np.arange(size[axis] + 1) * step, np.arange(pixels.shape[axis])
        weights = np.clip(np.minimum(edges[1:, None], old + 1) - np.maximum(edges[:-1, None], old), 0, None)
        pixels = np.moveaxis(np.tensordot(weights / weights.sum(axis=1, keepdims=True), pixels, (1, axis)), 0, axis)
    return pixels


@pytest.fixture
def slide(tmp_path):
    return plain(tmp_path / "slide.tiff", 0.5)


@pytest.mark.parametrize(("write", "name"), [(svs, "a.svs"), (svs, "a.tif"), (ome_tiff, "a.ome.tif"), (plain, "a.tif")])
def test_levels_and_their_pixel_sizes(tmp_path, write, name):
    path = write(tmp_path / name)
    for level, factor in enumerate((1, 4, 8)):
        scene = tiler.open(path, level=level or None)
        expected = tifffile.imread(path, level=level) if write is svs else LEVELS[level]
        assert_array_equal(scene[:], expected, strict=True)
        assert_array_equal(scene[50:100, 70:, 1:], expected[50:100, 70:, 1:])
        assert_allclose(scene.georeferencing.transform, np.array([1, 0, 0, 0, 1, 0]) * 0.2527 * factor, rtol=1e-7)
    with pytest.raises(OptionError, match=r"no level=3.*to 2"):
        tiler.open(path, level=3)


def test_tiles_that_share_jpeg_tables(tmp_path):
    path = writers.gdal(tmp_path / "a.svs", RGB, tiled=True, compress="jpeg", photometric="ycbcr")
    assert_array_equal(tiler.open(path)[:], tifffile.imread(path))


@pytest.mark.parametrize(("pixel", "resolution", "level"), [(0.499, 0.5, 0), (0.2527, 1, 1), (0.2527, 2, 2)])
def test_a_level_that_is_close_is_read_as_it_is(tmp_path, pixel, resolution, level):
    scene = tiler.open(plain(tmp_path / "a.tif", pixel), resolution=resolution)
    assert_array_equal(scene[:], LEVELS[level])
    assert scene.georeferencing.transform[0] == pytest.approx(pixel * (1, 4, 8)[level])


@pytest.mark.parametrize(("resolution", "level", "size"), [(0.5, 0, (487, 607)), (1.9, 1, (128, 160))])
def test_otherwise_the_next_finer_level_is_averaged(tmp_path, resolution, level, size):
    scene = tiler.open(ome_tiff(tmp_path / "a.ome.tif"), resolution=resolution)
    assert (scene.shape[:2], scene.level) == (size, level)
    assert scene.georeferencing.transform == (resolution, 0, 0, 0, resolution, 0)
    expected = area_mean(LEVELS[level], resolution / (0.2527 * 4**level), size)
    assert np.abs(scene[:] - expected)[:-1, :-1].max() <= 0.5001  # the last pixels overhang the slide


def test_ome_zarr_by_resolution(tmp_path):
    path = writers.ome_zarr(tmp_path / "a.zarr", RGB[:64, :80].transpose(2, 0, 1))
    level = RGB[:64:2, :80:2]
    assert_array_equal(tiler.open(path, resolution=1.01)[:], level)
    assert_array_equal(tiler.open(path, resolution=2)[:], np.floor(area_mean(level, 2, (16, 20)) + 0.5))
    group = zarr.open_group(path)
    group.attrs["ome"] = group.attrs["ome"] | {"image-label": {}}
    assert_array_equal(tiler.open(path, resolution=2)[:], level[1::2, 1::2])


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"tile": (16, 16)}, {"compression": "lzw"}])
def test_channels_are_bands_and_other_axes_are_planes(tmp_path, options):
    stored = np.arange(2 * 5 * 3 * 20 * 30, dtype="uint16").reshape(2, 5, 3, 20, 30)
    tifffile.imwrite(tmp_path / "a.ome.tif", stored, photometric="minisblack", metadata={"axes": "TCZYX"}, **options)
    scene = tiler.open(tmp_path / "a.ome.tif")
    assert [axis.name for axis in scene.further_axes] == ["time", "z"]
    assert_array_equal(scene[:], stored.transpose(0, 2, 3, 4, 1))
    assert_array_equal(tiler.open(tmp_path / "a.ome.tif", variable="2")[..., 0], stored[0, 0, 1])
    with pytest.raises(OptionError, match="does not say how large"):
        tiler.open(scene, resolution=0.5)


@pytest.mark.parametrize("options", [{}, {"tile": (16, 16)}])
def test_separate_samples(tmp_path, options):
    stored = RGB[:40, :50].transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.ome.tif", stored, photometric="rgb", planarconfig="separate", **options)
    assert_array_equal(tiler.open(tmp_path / "a.ome.tif")[:], RGB[:40, :50])


def test_other_pictures_are_chosen_by_name(tmp_path):
    assert_array_equal(tiler.open(svs(tmp_path / "a.svs"), variable="Thumbnail")[:], RGB[::20, ::20])
    assert_array_equal(tiler.open(ome_tiff(tmp_path / "a.ome.tif"), variable="label")[:], RGB[:30, :30])
    with pytest.raises(SourceError, match=r"'Baseline'.*'Thumbnail'.*'Label'"):
        tiler.open(tmp_path / "a.svs", variable="Macro")


def test_a_map_with_overviews_is_no_slide(tmp_path):
    path = writers.gdal(tmp_path / "a.tif", RGB, driver="COG", nodata=3)
    assert tiler.open(path).nodata == (3, 3, 3)
    with pytest.raises(OptionError, match="slide's pyramid"):
        tiler.open(path, level=1)


def test_an_ome_tiff_leads_to_no_other_file(tmp_path):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, RGB[:8, :8])
    elsewhere = '><UUID FileName="b.ome.tif">urn:uuid:1</UUID></TiffData>'
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('PlaneCount="1"/>', 'PlaneCount="1"' + elsewhere))
    tifffile.imwrite(tmp_path / "b.ome.tif", ~RGB[:8, :8])
    assert_array_equal(tiler.open(path)[:], RGB[:8, :8])


@pytest.mark.parametrize("kept", [0, 6, 100, 0.3, 0.9])
@pytest.mark.parametrize(("write", "name"), [(svs, "a.svs"), (ome_tiff, "a.ome.tif")])
def test_a_truncated_slide_is_an_error(tmp_path, write, name, kept):
    data = write(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: kept if isinstance(kept, int) else int(kept * len(data))])
    with pytest.raises(SourceError, match=name):
        tiler.open(tmp_path / name)[:]


@pytest.mark.parametrize("name", ["out.tif", "out.zarr", "out.ome.zarr"])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_pixel_size_reaches_the_output(tmp_path, name, stride):
    path = plain(tmp_path / "a.tif", 0.25)
    result = tiler.run(lambda x: x[::stride, ::stride], path, tmp_path / name, halo=0, resolution=1)
    assert result.georeferencing.units == "micrometer"
    assert result.georeferencing.transform[::4] == (stride, stride)
    if name == "out.tif":
        with tifffile.TiffFile(tmp_path / name) as tiff:
            assert tiff.pages.first.get_resolution("micrometer") == (1 / stride, 1 / stride)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGB", "RGBA"])
def test_a_thumbnail_masks_a_slide(tmp_path, slide, mode):
    thumbnail = np.zeros((24, 30), bool)
    thumbnail[6:12, 3:18] = True
    Image.fromarray(thumbnail).convert(mode).save(tmp_path / "mask.png")
    plan = tiler.plan(np.float32, slide, halo=0, level=1, mask=tmp_path / "mask.png")
    assert "level 1 (of 0 to 2), which has pixels of 2 µm" in str(plan)
    assert "24x30, keeps 12.5% of the image" in str(plan)
    assert_array_equal(plan.run().output, np.where(thumbnail.repeat(10, 0).repeat(10, 1)[..., None], LEVELS[1], np.nan))


def test_an_output_of_a_coarse_level_masks_a_resampled_one(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for level in (RGB[:319, :319], RGB[:39, :39]):
            tiff.write(level, resolution=(40_000, 40_000), resolutionunit="centimeter", **TILES)
    mask = tiler.run(lambda x: np.ones_like(x[..., 0]), tmp_path / "a.tif", tmp_path / "mask.tif", level=1, halo=0)
    scene = tiler.open(tmp_path / "a.tif", resolution=0.77)
    assert_array_equal(tiler.run(np.float32, scene, halo=0, mask=mask), scene[:])


def test_transparent_is_excluded_and_colour_is_refused(slide):
    picture = np.full((4, 4, 4), 255, np.uint8)
    picture[0] = 255, 0, 9, 0
    assert "keeps 75%" in str(tiler.plan(np.copy, slide, halo=0, mask=picture))
    with pytest.raises(OptionError, match="picture in colour"):
        tiler.plan(np.copy, slide, halo=0, mask=RGB[::20, ::20])


def test_the_share_of_a_huge_mask_is_sampled(slide):
    mask = np.broadcast_to(np.arange(400_000) < 100_000, (300_000, 400_000))
    assert "keeps about 25% of the image" in str(tiler.plan(np.copy, slide, halo=0, mask=mask))


def test_only_kept_tiles_are_decoded_and_on_several_threads(slide, monkeypatch):
    decoded, decode, both = [], TiffBlockSource._read_block, threading.Barrier(2, timeout=20)

    def counted(self, part, *arguments):
        decoded.append((part.rows.start // 240, part.columns.start // 240))
        both.wait()
        decode(self, part, *arguments)

    monkeypatch.setattr(TiffBlockSource, "_read_block", counted)
    mask = np.zeros(RGB.shape[:2], bool)
    mask[40:200, 40:200] = mask[760:900, 760:900] = True
    tiler.run(np.float32, slide, halo=0, mask=mask, threads=2, check=False)
    assert sorted(decoded) == [(0, 0), (3, 3)]
