import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
import rasterio
from click.testing import CliRunner
from PIL import Image

import tiler
from tests import children
from tests.graphs import conv, image, model, noise
from tests.oracle import assert_same_bytes
from tiler.cli import flags, main, values
from tiler.cli.failures import with_flags
from tiler.options import Options

PIXELS = noise(70, 90, 3)
NET = model(conv(conv(image(3), 4), 3, 5))
CODE = """
from scipy import ndimage
def blur(x): return ndimage.uniform_filter(x, (5, 5, 1))
def change(before, after, gain): return gain * (after - before)
def broken(x): raise ZeroDivisionError
def chip(x): return x.reshape(80, 80, 3)
double = lambda x: 2 * x
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    onnx.save(NET, "net.onnx")
    np.save("a.npy", PIXELS)
    np.save("b.npy", -PIXELS)
    Path("mine.py").write_text(CODE)
    return tmp_path


def command(line, code=0):
    result = CliRunner().invoke(main, line.split() if isinstance(line, str) else line, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_every_option_is_a_flag_with_help():
    text = command("run --help").stdout
    assert flags.declared().keys() == Options.__annotations__.keys()
    for name, flag in flags.declared().items():
        assert f"--{name.replace('_', '-')} " in text and flag.help
        assert not flag.takes or flag.takes in values.PARSERS


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("", {}),
        ("--core 16x32 --halo 4 --threads 1 --memory 1GiB --no-check", {}),
        ("--bands 2,1,0 --mean -1,0,.5 --std 2", {"bands": [2, 1, 0], "mean": [-1, 0, 0.5], "std": 2}),
        ("--region 10:,:50 --nodata nan --fill 1e-3", {"region": np.s_[10:, :50]}),
        ("--dtype uint8 --value-range -2,2", {"dtype": "uint8", "value_range": (-2, 2)}),
        ("--output labels --classes 7=a,9=b#ff0000,c", {"output": "labels", "classes": [7, 9, 2]}),
        ("--output labels --classes 10,20#00ff00,30", {"output": "labels", "classes": [10, 20, 30]}),
        ("--region -20:,5:-5 --std 1/4 --nodata 1/2", {"region": np.s_[-20:, 5:-5], "std": 0.25, "nodata": 0.5}),
        ("--preprocess mine.py:double", {"preprocess": lambda x: 2 * x}),
        ("--blend cosine --window 32 --overlap 0.25", {"blend": "cosine", "window": 32, "overlap": 0.25}),
    ],
)
def test_flags_mean_what_the_options_do(line, options):
    result = command(f"run net.onnx a.npy out.npy {line}")
    assert_same_bytes(np.load("out.npy"), tiler.run(NET, PIXELS, **options))
    assert result.stdout == "" and result.stderr.splitlines()[-1].startswith("Wrote out.npy")


def test_a_stride_may_be_a_fraction():
    assert values.PARSERS["N[,N]"]("1/4,2") == (Fraction(1, 4), 2)


def test_classes_from_a_json_file_reach_the_geotiff():
    Path("classes.json").write_bytes(b"\xef\xbb\xbf" + '{"1": ["Forêt", "#00ff00"], "2": "b", "5": "c"}'.encode())
    command("run net.onnx a.npy out.tif --output labels --classes classes.json")
    with rasterio.open("out.tif") as file:
        assert file.tags(1)["CLASS_1"] == "Forêt" and file.colormap(1)[1] == (0, 255, 0, 255)
        assert set(np.unique(file.read())) == {1, 2, 5}


def test_named_inputs_constants_and_band_files():
    command("run mine.py:change after=b.npy before=a.npy out.npy --halo 0 --constants gain=3 --std after=2")
    assert_same_bytes(np.load("out.npy"), 3 * (-PIXELS / 2 - PIXELS))
    for band in range(3):
        np.save(f"{band}.npy", PIXELS[..., band])
    command("run net.onnx 0.npy,1.npy,2.npy bands.npy")
    assert_same_bytes(np.load("bands.npy"), tiler.run(NET, PIXELS))


def test_a_file_whose_name_looks_like_syntax_is_a_file():
    np.save("year=2020,v2.npy", PIXELS)
    command("run net.onnx year=2020,v2.npy ~no-such-user.npy")
    assert_same_bytes(np.load("~no-such-user.npy"), tiler.run(NET, PIXELS))


def test_many_sources_load_the_model_once_skip_what_is_finished_and_go_on_after_a_failure(monkeypatch):
    loads, load = [], tiler.load
    monkeypatch.setattr(tiler, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    command("run net.onnx a.npy maps/")
    Path("bad.npy").write_text("no")
    result = command("run net.onnx a.npy bad.npy b.npy maps --json --preview maps/{stem}.png", code=4)
    assert [json.loads(line)["status"] for line in result.stdout.splitlines()] == ["skipped", "failed", "done"]
    assert sorted(path.name for path in Path("maps").iterdir()) == ["a.npy", "b.npy", "b.png"]
    assert_same_bytes(np.load("maps/b.npy"), tiler.run(NET, -PIXELS))
    assert len(loads) == 2


def test_a_batch_makes_its_folders_and_names_several_outputs(folder):
    before = sorted(folder.iterdir())
    assert "70x90 uint8" in command("plan net.onnx a.npy new/maps/ --output labels,confidence").stdout
    assert sorted(folder.iterdir()) == before
    line = "run net.onnx a.npy new/maps/ --output labels,confidence --preview looks/{stem}.png"
    command(line)
    assert sorted(path.name for path in Path("new/maps").iterdir()) == ["a_confidence.npy", "a_labels.npy"]
    assert "no preview" not in command(line).stderr
    Path("looks/a.png").unlink()
    assert "no preview" in command(line).stderr


def test_class_names_leave_an_estimator_its_own_values():
    Path("tree.py").write_text(
        "from sklearn.tree import DecisionTreeClassifier\n"
        "tree = DecisionTreeClassifier().fit([[-9, -9, -9], [9, 9, 9]], [3, 8])"
    )
    command("run tree.py:tree a.npy out.tif --output labels --classes low,high#0000ff")
    with rasterio.open("out.tif") as file:
        assert set(np.unique(file.read())) == {3, 8} and file.tags(1)["CLASS_8"] == "high"


def test_advice_can_be_pasted_into_a_shell():
    message = """Pass variable='sea ice', memory="1.5 GiB" or resume="v1". See axes=."""
    assert with_flags(message) == "Pass --variable 'sea ice', --memory '1.5 GiB' or --resume-key v1. See --axes."


def test_several_outputs_are_skipped_only_if_all_exist():
    line = "run net.onnx a.npy maps/{stem}_{output}.npy --output labels,confidence"
    command(line)
    assert "Skipped" in command(line).stderr
    Path("maps/a_confidence.npy").unlink()
    assert "a_labels.npy exists" in command(line, code=5).stderr


@pytest.mark.parametrize(
    ("line", "code", "text"),
    [
        ("run net.onnx a.npy o.npy --core abc", 2, "--core cannot be used: 'abc' is not a number"),
        ("run net.onnx a.npy o.npy --cores 3", 2, "No such option"),
        ("run net.onnx a.npy", 2, "Missing argument"),
        ("run net.onnx a.npy b.npy o.npy", 2, "need a folder"),
        ("run net.onnx a.npy sub/a.npy maps/", 2, "would be written to maps/a.npy"),
        ("run net.onnx a.npy o.npy --classes none.json", 2, "No such file"),
        ("run net.onnx a.npy o.npy --region 5:500,:", 2, "--region 5:500,: is not a part of the 70x90 image. Pass row"),
        ("run mine.py:change a.npy o.npy --halo 0 --constants gain=1", 2, "Pass before=PATH after=PATH, and as --con"),
        (["plan", "net.onnx", "a.npy", ""], 2, "OUT is empty"),
        ("run net.onnx a.npy a_2.npy {stem}_2.npy --overwrite", 2, "a_2.npy is a source, and also where a.npy"),
        ("run net.onnx a.npy a_y0.npy {stem}_{output}.npy --overwrite", 2, "a_y0.npy is a source"),
        ("run net.onnx a.npy a_2.png maps/ --preview {stem}_2.png --overwrite", 2, "a_2.png is a source"),
        ("run net.onnx a.npy o.zarr --client unknown://127.0.0.1:1", 9, "No scheduler answers"),
        ("run net.onnx a.npy o.npy --halo 1", 3, "Pass --halo 3, or omit it"),
        ("run none.onnx a.npy o.npy", 3, "none.onnx"),
        ("run mine.py:none a.npy o.npy", 3, "defines no 'none'"),
        ("run nowhere.at_all:net a.npy o.npy", 3, "no module"),
        ("run net.onnx none.npy o.npy", 4, "none.npy"),
        ("run net.onnx a.npy b.npy", 5, "Pass --overwrite"),
        ("run net.onnx a.npy o.npy --preview p.gif", 5, "End it in .png"),
        ("run net.onnx a.npy o.png --dtype uint8 --value-range 0,1 --preview o.png", 5, "is an output"),
        ("run net.onnx a.npy o.npy --memory 1kB", 6, "Pass --memory"),
        ("verify mine.py:chip a.npy --blend cosine --window 80", 8, "Nothing could be compared"),
        ("verify mine.py:blur a.npy --halo 1", 8, "above 1e-05"),
    ],
)
def test_an_expected_error_is_one_line_and_a_code(line, code, text):
    (message,) = command(line, code).stderr.splitlines()
    assert message.startswith("tiler: ") and text in message
    assert not list(Path().glob("o.*"))


def test_a_preview_never_replaces_the_input():
    Image.fromarray(np.full((20, 20, 3), 9, np.uint8)).save("photo.png")
    command("run net.onnx photo.png o.npy --preview photo.png --overwrite", code=5)
    command("verify net.onnx photo.png --picture photo.png --overwrite", code=5)
    assert (np.asarray(Image.open("photo.png")) == 9).all()


def test_an_error_in_the_users_function_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError):
        command("run mine.py:broken a.npy o.npy --halo 0")


def test_a_path_in_a_message_is_left_as_it_is():
    assert with_flags('/data/level=3/a.tif is odd. Pass axes="BHW".') == "/data/level=3/a.tif is odd. Pass --axes BHW."


def test_quiet_and_progress():
    assert command("run net.onnx a.npy o.npy --quiet --progress").output == ""
    assert "px/s" in command("run net.onnx a.npy p.npy --progress").stderr


def test_plan_writes_nothing_and_names_the_widest_layer(folder):
    before = sorted(folder.iterdir())
    assert "3; Conv node 1 adds the most, 2" in command("plan net.onnx a.npy").stdout
    fields = json.loads(command("plan net.onnx a.npy o.tif --core 32 --json").stdout)
    assert (fields["halo"], fields["stats"]["tiles"], fields["outputs"]["y0"]["shape"]) == ([3, 3], 9, [70, 90, 3])
    assert sorted(folder.iterdir()) == before


def test_inspect():
    assert "3 bands" in command("inspect net.onnx").stdout
    assert "70x90x3" in command("inspect a.npy --statistics").stdout
    fields = json.loads(command("inspect a.npy --statistics --json --nodata nan").stdout, parse_constant=pytest.fail)
    assert fields["statistics"]["maximum"] == PIXELS.max(axis=(0, 1)).tolist()


def test_verify():
    fields = json.loads(command("verify net.onnx a.npy --json --picture errors.png").stdout)
    assert fields["agrees"] and [one["against"] for one in fields["comparisons"]] == ["eager", "onnxruntime"]
    assert Image.open("errors.png").width > 3 * 90


def test_cache_is_warmed_shown_and_cleared(folder, monkeypatch):
    monkeypatch.setenv("TILER_CACHE_DIR", str(folder))
    assert "native" in command("cache warm net.onnx").stdout
    entries = json.loads(command("cache show --json").stdout)["entries"]
    assert entries == len(list(folder.glob("entries/*"))) > 0
    assert f"Removed {entries} entries" in command("cache clear").stdout
    assert "entries       0" in command("cache").stdout


def test_help_imports_no_framework():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tiler", "--help"], cwd=children.ROOT, capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "Commands" in done.stdout and not imported & {"numba", "onnx", "zarr", "rasterio", "PIL", "torch", "tqdm"}
