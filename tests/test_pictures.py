import xml.etree.ElementTree as ET

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

import tiler
from tests.graphs import box, image, model, noise
from tests.io.helpers import Lazy
from tiler.geometry import Box
from tiler.io.protocols import LabelClass
from tiler.pictures import painting, preview
from tiler.pictures.decimating import decimated

RED, BLUE = (255, 0, 0), (0, 0, 255)
CLASSES = [("red", RED), ("blue", BLUE)]
HALVES = np.where(np.arange(80) < 20, 1, -1).astype(np.float32)[None, :, None] * np.float32([[[1, -1]]] * 40)


def areas(picture):
    return {colour: count for count, colour in picture.getcolors(1 << 24)}


@given(st.tuples(st.integers(1, 150), st.integers(1, 150)), st.tuples(st.integers(1, 70), st.integers(1, 70)))
def test_decimation_takes_the_pixel_under_each_centre(size, chunks):
    pixels = noise(90, 120, 2)
    pixels[::7] = -9
    rows, columns = (
        ((np.arange(n) + 0.5) * length // n).astype(int) for n, length in zip(size, (90, 120), strict=True)
    )
    picture = decimated(tiler.open(Lazy(pixels, (*chunks, 2)), nodata=-9), Box.of(pixels.shape), size)
    np.testing.assert_array_equal(picture, np.where(pixels == -9, np.nan, pixels)[rows][:, columns])


def test_a_huge_raster_is_read_in_small_pieces_and_only_where_it_is_sampled():
    reads = []

    class Huge:
        shape, dtype = (1_000_000, 1_000_000, 3), np.dtype(np.uint8)
        chunks = (512, 512, 3)

        def __getitem__(self, index):
            reads.append(np.broadcast_to(np.uint8(1), self.shape)[index])
            return reads[-1]

    assert (decimated(tiler.open(Huge()), Box.of(Huge.shape), (20, 20)) == 1).all()
    assert max(read.nbytes for read in reads) <= 4 << 20 and len(reads) == 400


@pytest.mark.parametrize("out", [None, "a.tif", "a.zarr", "a.npy", "a.png"])
def test_labels_are_painted_in_their_colours_and_gaps_in_grey(tmp_path, out):
    mask = np.array([[1, 1, 1, 0]])
    plan = tiler.plan(lambda x: x, HALVES, out and tmp_path / out, halo=0, output="labels", classes=CLASSES, mask=mask)
    area, quarter = areas(plan.preview(plan.run().output)), 320 * 160
    assert [round(area[colour] / quarter, 1) for colour in (RED, BLUE, painting.MISSING)] == [1, 2, 1]


@pytest.mark.parametrize("out", [None, "a.tif", "a.zarr"])
def test_quantised_confidence_spans_the_ramp_and_keeps_its_mask(tmp_path, out):
    options = {"output": "confidence", "dtype": "uint8", "mask": np.array([[1, 0]])}
    plan = tiler.plan(lambda x: 100 * x, HALVES, out and tmp_path / out, halo=0, **options)
    area = areas(plan.preview(plan.run().output))
    assert [round(area[colour] / 320**2, 1) for colour in (tuple(painting.HEAT[-1]), painting.MISSING)] == [1, 1]


def test_a_preview_of_a_region_of_planes_of_a_data_array_and_of_several_inputs():
    series = xarray.DataArray(np.stack([HALVES, -HALVES]), dims=("time", "y", "x", "band"))
    plan = tiler.plan(lambda x: x, series, halo=0, region=np.s_[:, :40], output=("labels", "logits"), classes=CLASSES)
    area = areas(plan.preview(plan.run().output))
    assert round(area[RED] / 640**2, 1) == round(area[BLUE] / 640**2, 1) == 1
    pair = tiler.plan(lambda a, b: a - b, {"a": HALVES, "b": HALVES}, halo=0)
    assert pair.preview(pair.run().output).width > 3 * 640


def test_an_error_map_shows_the_seams():
    result = tiler.verify(lambda x: tiler.eager(model(box(image(1), 5)), x), noise(90, 90, 1), halo=1, core=30)
    errors = result.comparisons[0].errors
    assert errors[29:31].all() and errors[:, 59:61].all() and not errors[:28, :28].any()
    assert areas(result.picture())[tuple(painting.HEAT[0])] > 630**2


def test_a_plan_and_a_report_in_a_notebook():
    plan = tiler.plan(lambda x: {"<b>&": x}, noise(96, 128, 1), halo=2, core=32)
    page = ET.fromstring(plan._repr_html_())
    assert any("<b>&" in cell.text for cell in page.iter("td"))
    cores = [path.get("d") for path in page.findall(".//{*}path") if path.get("stroke-width") == "0.5"]
    assert [lines.count("M") for lines in cores] == [3, 4]
    assert "96x128x1 float32" in "".join(ET.fromstring(plan.run()._repr_html_()).itertext())


def test_the_grid_of_a_huge_plan_stays_small():
    huge = np.broadcast_to(np.float32(0), (20_000, 20_000, 1))
    assert len(tiler.plan(np.negative, huge, halo=0, core=16)._repr_html_()) < 20_000


def test_red_ground_under_a_cloud_looks_red_and_not_black():
    scene = np.full((100, 100, 4), 300, np.uint16)
    scene[10:80], scene[80:] = (500, 600, 1000, 3000), 8000
    (panel,) = preview.input_panels(tiler.open(scene), range(4), Box.of(scene.shape), (100, 100))
    red, green, blue = panel.pixels[50, 50]
    assert red > green > blue > 50


def test_a_legend_has_only_letters_that_its_font_draws():
    classes = [LabelClass(0, "Forêt"), LabelClass(1, "水"), LabelClass(2, "Straße")]
    panel = painting.by_class("", np.array([[0.0, 1, 2, 2]]), classes)
    assert [name for name, _ in panel.swatches] == ["Foret (25.0%)", "Class 1 (25.0%)", "Class 2: Stra?e (50.0%)"]


def test_a_single_row_is_thick_enough_to_see():
    plan = tiler.plan(lambda x: x, np.tile(HALVES[:1], (1, 40, 1)), halo=0, output="labels", classes=CLASSES)
    assert areas(plan.preview(plan.run().output))[BLUE] > 16 * 400


def test_a_title_names_a_head_only_among_several(monkeypatch):
    monkeypatch.setattr(preview, "draw_sheet", lambda panels, caption: [panel.title for panel in panels[1:]])
    forest = DecisionTreeClassifier().fit(HALVES[0], HALVES[0, :, 0])
    plan = tiler.plan(forest, HALVES, output=("labels", "confidence"))
    assert plan.preview(plan.run().output) == ["Labels", "Confidence"]
    plan = tiler.plan(lambda x: {"a": x, "b": -x}, HALVES, halo=0, output="labels")
    assert plan.preview(plan.run().output) == ["Labels of a", "Labels of b"]
