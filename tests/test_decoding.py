"""Each block of a source is decoded about once, counted by the source itself."""

import threading
from collections import Counter

import numpy as np
import onnx
import pytest
import xarray
from numpy.testing import assert_array_equal

import tiler
from tests.children import output_of, start
from tests.graphs import box, conv, image, model, noise
from tests.io import writers
from tiler import decoding
from tiler.io.tiff_blocks import TiffBlockSource

BOX9 = model(box(image(2), 9))
PIXELS = noise(1100, 2600, 2)


class Chunked:
    """Like a library's array: a read decodes every chunk that it touches."""

    def __init__(self, pixels, chunks):
        self._pixels, self.shape, self.dtype, self.chunks = pixels, pixels.shape, pixels.dtype, (*chunks, 2)
        self.decodes, self.threads = Counter(), set()

    def __getitem__(self, key):
        down, across = (range(k.start // c, (k.stop - 1) // c + 1) for k, c in zip(key[:2], self.chunks, strict=False))
        self.decodes.update((row, column) for row in down for column in across)
        self.threads.add(threading.current_thread().name)
        return self._pixels[key]

    @property
    def amplification(self):
        return self.decodes.total() / len(self.decodes)


@pytest.mark.parametrize("chunks", [(1, 2600), (64, 64), (100, 130), (512, 512)])
@pytest.mark.parametrize("options", [{}, {"core": 96}, {"nodata": 0, "threads": 1}, {"threads": 4}])
def test_each_block_is_decoded_about_once(chunks, options):
    source = Chunked(PIXELS, chunks)
    plan = tiler.plan(BOX9, source, **options)
    report = plan.run()
    assert_array_equal(report.output, tiler.run(BOX9, PIXELS))
    assert source.amplification <= 1.3
    assert report.stats.decode_amplification == pytest.approx(source.amplification, abs=0.06)
    assert plan.stats.decode_amplification <= 1.3


def test_strips_too_wide_for_the_budget_are_copied_to_scratch_once(tmp_path):
    pixels = np.broadcast_to(noise(400, 1, 2), (400, 30000, 2))
    source = Chunked(pixels, (1, 30000))
    plan = tiler.plan(BOX9, source, memory="32MiB", core=256, scratch=tmp_path, output="labels", threads=1)
    assert "copy of the input" in str(plan) and plan.scratch_bytes == pixels.nbytes
    report = plan.run()
    assert_array_equal(report.output, tiler.run(BOX9, pixels, output="labels"))
    assert source.amplification == report.stats.decode_amplification == plan.stats.decode_amplification == 1
    assert not list(tmp_path.iterdir())


def test_a_copy_holds_only_the_bands_and_the_part_that_are_used(monkeypatch):
    monkeypatch.setattr(decoding, "_LARGEST_CACHE", 0)
    network, options = model(box(image(1), 9)), {"bands": [1], "region": np.s_[500:600, 1000:1100]}
    source = Chunked(PIXELS, (64, 64))
    assert_array_equal(tiler.run(network, source, **options), tiler.run(network, PIXELS, **options))
    assert {row for row, _ in source.decodes} == set(range(4, 12))  # two entries of four blocks


def test_a_copy_leaves_out_what_the_mask_does_not_need(monkeypatch):
    monkeypatch.setattr(decoding, "_LARGEST_CACHE", 0)
    mask, source = np.zeros((110, 26), bool), Chunked(PIXELS, (64, 64))
    mask[26:38, 3] = True  # its halo reaches into the first entry of four blocks
    assert_array_equal(tiler.run(BOX9, source, mask=mask), tiler.run(BOX9, PIXELS, mask=mask))
    assert {row for row, _ in source.decodes} == set(range(8))


def test_two_passes_over_the_image_decode_it_once():
    x = image(2)
    network, source = model(conv(x * x.GlobalMaxPool())), Chunked(PIXELS, (64, 64))
    assert_array_equal(tiler.run(network, source), tiler.run(network, PIXELS))
    assert source.amplification == 1


def test_the_seam_check_decodes_only_a_sample(monkeypatch):
    monkeypatch.setattr(decoding, "_SAMPLE_BYTES", 1 << 20)
    source = Chunked(PIXELS, (256, 256))
    tiler.run(lambda x: x * 2, source, halo=0)
    assert source.amplification < 1.1
    with pytest.raises(tiler.TilerError, match="larger halo"):
        tiler.run(lambda x: np.roll(x, 2, 0), source, halo=1)


def test_one_thread_still_has_its_blocks_decoded_ahead():
    source = Chunked(PIXELS, (64, 64))
    tiler.run(BOX9, source, threads=1)
    assert any(name.startswith("tiler-io") for name in source.threads)


def test_the_cache_does_not_grow_with_the_image():
    sources = (Chunked(np.broadcast_to(np.float32(0), (side, side, 2)), (256, 256)) for side in (8192, 32768))
    small, large = (tiler.plan(BOX9, source, output="labels", threads=2).projected_bytes for source in sources)
    assert large <= 1.05 * small


def test_further_axes_are_looped_over_and_kept():
    cube = xarray.DataArray(noise(3, 2, 40, 50), dims=("time", "band", "y", "x"), coords={"time": [5, 6, 8]})
    plan = tiler.plan(BOX9, cube, core=16)
    report = plan.run()
    assert report.output.time.values.tolist() == [5, 6, 8]
    assert report.stats.tiles == plan.stats.tiles == 3 * 12
    for plane, result in zip(cube, report.output, strict=True):
        assert_array_equal(result.transpose("y", "x", ...), tiler.run(BOX9, plane.values, axes="BHW"))


def test_each_strip_of_a_geotiff_is_decoded_once(tmp_path, monkeypatch):
    pixels = np.broadcast_to(np.arange(2048, dtype=np.uint8)[:, None, None], (2048, 8192, 4))
    path = writers.gdal(tmp_path / "strips.tif", pixels, compress="deflate", blockysize=1, photometric="minisblack")
    decodes, read_block = Counter(), TiffBlockSource._read_block

    def counted(self, part, *others):
        decodes[part.rows.start] += 1
        read_block(self, part, *others)

    monkeypatch.setattr(TiffBlockSource, "_read_block", counted)
    result = tiler.run(lambda x: x[..., 0], path, core=96, halo=4, check=False, threads=2)
    assert_array_equal(result, pixels[..., 0])
    assert len(decodes) == 2048 and decodes.total() <= 1.1 * 2048


WITHIN_BUDGET = """
import sys, rasterio, tifffile, imagecodecs, tiler
from bench.memory import peak_meter
model, peak = tiler.load(sys.argv[1]), peak_meter()
before = peak()
tiler.run(model, sys.argv[2], sys.argv[3], output="labels", memory="256MiB")
print(peak() - before)
"""


def test_a_large_tiled_geotiff_stays_within_the_budget(tmp_path):
    side, paths = 16384, [tmp_path / name for name in ("net.onnx", "scene.tif", "classes.tif")]
    onnx.save(model(conv(image(2), 1, 3)), paths[0])
    tiler.load(paths[0])
    grid = {"height": side, "width": side, "count": 2, "dtype": "uint8", "tiled": True, "compress": "packbits"}
    with writers.open_quietly(paths[1], "w", driver="GTiff", **grid) as scene:  # 512 MiB, which GDAL decodes
        for top in range(0, side, 256):
            scene.write(np.full((2, 256, side), 7, np.uint8), window=((top, top + 256), (0, side)))
    assert float(output_of(start(WITHIN_BUDGET, *paths)).splitlines()[-1]) < 256
