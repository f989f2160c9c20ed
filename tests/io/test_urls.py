"""Sources at URLs, from a server on loopback."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from tests.io import writers
from tests.io.helpers import ramp
from tiler.errors import SourceError
from tiler.io.opening import open_raster

PIXELS = ramp(40, 70, 3)


@pytest.fixture
def url(tmp_path, monkeypatch):
    """Serves `tmp_path` as an object store does: by ranges, without listings. An empty file is a server error."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = tmp_path / self.path.partition("?")[0].lstrip("/")
            if not path.is_file() or not (data := path.read_bytes()):
                self.send_error(500 if path.is_file() else 404)
                return
            first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
            part = range(len(data))[
                slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
            ]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(part)))
            self.send_header("Content-Range", f"bytes {part.start}-{part.stop - 1}/{len(data)}")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data[part.start : part.stop])

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("shards", [None, (40, 70, 3)])
def test_a_zarr_array(tmp_path, url, shards):
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(20, 35, 3), shards=shards)
    raster = open_raster(f"{url}/a.zarr")
    assert_array_equal(raster[5:30, :9], PIXELS[5:30, :9])
    assert raster.files == ()
    assert open_raster(f"file://{tmp_path}/a.zarr").path == tmp_path / "a.zarr"


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_group_on_a_server_that_lists_nothing(tmp_path, url, zarr_format):
    dataset = xr.Dataset({"a": (("y", "x", "band"), PIXELS)}, {"y": range(40), "x": range(70)})
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False, zarr_format=zarr_format)
    with pytest.raises(SourceError, match="variable="):
        open_raster(f"{url}/a.zarr")
    for raster in (open_raster(f"{url}/a.zarr", variable="a"), open_raster(f"{url}/a.zarr/a")):
        assert_array_equal(raster[:], PIXELS)
        assert raster.georeferencing.transform == (1, 0, -0.5, 0, 1, -0.5)


def test_a_server_error_is_not_fill_values(tmp_path, url):
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(20, 70, 3))
    (tmp_path / "a.zarr/c/1/0/0").write_bytes(b"")
    with pytest.raises(SourceError, match=r"a\.zarr.*500"):
        open_raster(f"{url}/a.zarr")[:]


def test_a_cog(tmp_path, url):
    writers.gdal(tmp_path / "a.tif", PIXELS, driver="COG", **writers.UTM)
    raster = open_raster(f"{url}/a.tif?signature=dummy")
    assert_array_equal(raster[:], PIXELS)
    assert raster.georeferencing == open_raster(tmp_path / "a.tif").georeferencing


@pytest.mark.parametrize("name", ["missing.zarr", "missing.tif"])
def test_what_is_not_there_is_named_without_its_signature(url, name):
    with pytest.raises(SourceError, match=name) as refusal:
        open_raster(f"{url}/{name}?signature=dummy")
    assert "dummy" not in str(refusal.value)


def test_an_unknown_protocol():
    with pytest.raises(SourceError, match="Protocol not known"):
        open_raster("scheme://bucket/a.zarr")
