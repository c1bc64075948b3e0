"""The commands, through their flags and their JSON."""

import csv
import json
import shlex
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from conftest import TINY
from PIL import Image

from fsscli.config.grid import load_grid
from fsscli.config.yamlfile import shipped
from fsscli.data.dataset import BENCHMARKS, Benchmark
from fsscli.devices import hardware
from fsscli.experiments import bench
from fsscli.experiments.ablate import Ablation
from fsscli.experiments.session import Session
from fsscli.store.recent import RecentFeatures

pytestmark = pytest.mark.usefixtures("quick_fits")


@pytest.fixture
def on_voc(voc_template, monkeypatch):
    monkeypatch.setenv("FSS_DATA", str(voc_template.parent))


def test_help_does_not_import_torch():
    script = "import sys\nfrom fsscli.cli.main import main\ntry: main(['--help'])\nfinally: print(sorted(sys.modules))"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "cache-features" in printed
    assert "'torch'" not in printed
    assert "'numpy'" not in printed


@pytest.mark.parametrize("data", ["shapes", "voc"])
def test_the_main_job(fss, request, data):
    if data == "voc":
        request.getfixturevalue("on_voc")
    built = fss("prompts", "build")
    assert ("shapes" in built.err.splitlines()[0]) == ("shapes" in built.out) == (data == "shapes")
    cached = fss("cache-features", "--json").json
    assert min(cached["encoded"], cached["bytes"], cached["seconds"]) > 0 == cached["reused"]
    trained = fss("train", "--arch", "mtgnet", "--fold", 2, "--json").json
    assert trained["episodes"] == 8
    assert {"model.safetensors", "recipe.yaml", "metrics.jsonl"} <= {
        path.name for path in Path(trained["runs"][0]).iterdir()
    }
    scored = fss("evaluate", "--arch", "mtgnet", "--fold", 2, "--json").json
    assert (scored["episodes"], scored["folds"][0]["fold"]) == (24, 2)
    assert ("triangle" if data == "shapes" else "person") in scored["folds"][0]["per_class"]
    assert fss("evaluate", trained["runs"][0], "--json").json["miou"] == scored["miou"]
    assert (
        fss("evaluate", trained["runs"][0], "--recipe", "paper" if data == "voc" else "quick", "--json").json["miou"]
        == scored["miou"]
    )
    assert fss("evaluate", "--fold", 2, "--shots", 5, "--json").json["shots"] == 5
    assert fss("evaluate", "--fold", 2, "--json", tiny=False).json["folds"][0]["recipe"]["clip"]["size"] == 64

    cells = fss("ablate", "--tau", "0.3:0.9", "--json").json["cells"]
    assert [cell["settings"] for cell in cells] == [{"mtgnet.tau": tau / 10} for tau in range(3, 10)]
    assert len({cell["runs"][0] for cell in cells}) == 7
    again = fss("ablate", "--tau", "0.3:0.9", "--json")
    assert (again.json["cells"], again.err.count(" done"), again.err.count("Scoring")) == (cells, 7, 0)
    assert fss("cache-features", "--json").json["encoded"] == 0


@pytest.mark.usefixtures("on_voc")
class TestWithVoc:
    def test_evaluate_without_a_run_names_a_line_that_works(self, fss):
        line = fss("evaluate", "--arch", "mfgnet", "--fold", 1, "--recipe", "quick").error.splitlines()[1]
        assert fss(*shlex.split(line)[1:], tiny=False).code == 0
        assert fss("evaluate", "--arch", "mfgnet", "--fold", 1, "--recipe", "quick").code == 0

    def test_evaluate_never_guesses_between_runs(self, fss):
        runs = [fss("train", "--set", f"train.lr={rate}", "--json").json["runs"][0] for rate in (0.1, 0.2)]
        assert all(Path(run).parent.name in fss("evaluate").error for run in runs)
        assert runs[1].endswith(fss("evaluate", "--set", "train.lr=0.2", "--json").json["folds"][0]["run"])

    def test_evaluate_lists_the_runs_that_could_all_be_rescored(self, fss):
        runs = [fss("train", "--set", f"mtgnet.tau={tau}", "--json").json["runs"][0] for tau in (0.4, 0.6)]
        error = fss("evaluate", "--set", "mtgnet.tau=0.5").error
        for run, tau in zip(runs, (0.4, 0.6), strict=True):
            assert f"{Path(run).parent.name}/fold0  mtgnet.tau={tau}" in error
        assert runs[0].endswith(fss("evaluate", "--set", "mtgnet.tau=0.4", "--json").json["folds"][0]["run"])

    def test_all_folds_with_a_picture_and_the_episodes(self, fss):
        runs = fss("train", "--fold", "all", "--json").json["runs"]
        found = fss("evaluate", Path(runs[0]).parent, "--picture", "p.png", "--save-episodes", "e.csv", "--json").json
        assert found["miou"] == pytest.approx(sum(fold["miou"] for fold in found["folds"]) / 4)
        assert "NOT" not in str(found["notes"])
        assert Image.open("p.png").height > 1000
        rows = list(csv.DictReader(Path("e.csv").read_text().splitlines()))
        assert len(rows) == found["episodes"] == 96
        assert all(row["query"] != row["supports"] for row in rows)

    def test_a_checkpoint_is_labelled_or_refused_where_it_does_not_fit(self, fss, tmp_path):
        run, other = (Path(run) for run in fss("train", "--fold", "0,1", "--json").json["runs"])
        assert "NOT a few-shot score: the model trained on bus" in fss("evaluate", run, "--fold", 1).out
        assert "not mfgnet" in fss("evaluate", run, "--arch", "mfgnet").error
        assert "clip.size=32" in fss("evaluate", run, "--set", "clip.size=32").error
        (tmp_path / "w.safetensors").write_bytes(b"other")
        assert "other clip weights" in fss("evaluate", run, "--set", "clip.weights=w.safetensors").error
        (run / "model.safetensors").write_bytes((other / "model.safetensors").read_bytes())
        assert "belongs to the run" in fss("evaluate", run).error
        (other / "model.safetensors").write_bytes((other / "model.safetensors").read_bytes()[:-1] + b"\x01")
        assert "damaged" in fss("evaluate", other).error
        (run / "run.json").write_text(json.dumps({"format": "fss-run", "version": 99}))
        assert "run format 99" in fss("evaluate", run).error

    def test_reuse_scores_one_checkpoint_where_no_training_is_needed(self, fss):
        (run,) = fss("train", "--fold", 3, "--json").json["runs"]
        found = fss("ablate", "--tau", "0.2,0.73", "--vary", "mtgnet.text=single,multi", "--reuse", run, "--json").json
        assert [cell["runs"] for cell in found["cells"]] == [[run]] * 4
        assert found["cells"][3]["miou"] == fss("evaluate", run, "--json").json["miou"]
        assert sorted(Path(file).name for file in found["files"]) == ["plot.png", "table.csv", "table.md", "table.tex"]
        assert "needs a run trained with it" in fss("ablate", "--vary", "train.lr=0.1,0.2", "--reuse", run).error

    @pytest.mark.parametrize("name", sorted(path.stem for path in (shipped("recipes") / "grids").iterdir()))
    def test_each_cell_of_a_named_grid_is_a_training_of_its_own(self, voc_template, name):
        grid, session = load_grid(name), Session(Path("fss-work"), voc_template, "cpu")
        session.reader.kind = grid.benchmark or "pascal"
        runs = {jobs[0].training.run for jobs in Ablation(session, grid, TINY).jobs}
        assert len(runs) == (1 if name == "mtgnet-table6" else len(grid.cells))
        assert bool(grid.published or all(cell.paper for cell in grid.cells)) == ("table" in name)

    @pytest.mark.parametrize(
        "name", ["mtgnet-table3", "mtgnet-table5", "mtgnet-table6", "mfgnet-table5", "fusion-parts"]
    )
    def test_a_named_grid_runs(self, fss, name):
        grid = load_grid(name)
        short = ["--set", "train.max_episodes=4", "--seeds", 1, "--episodes", 30 if grid.classes else 6]
        found = fss("ablate", "--grid", name, *short, "--json").json
        assert [cell["name"] for cell in found["cells"]] == [cell.name for cell in grid.cells]
        assert [row["interval"] is None for row in found["rows"]].count(True) == max(1, len(grid.classes))
        assert all(row["paper"] for row in found["rows"]) == ("table" in name)

    def test_a_main_table_has_the_published_rows_beside_ours(self, fss):
        found = fss("ablate", "--grid", "mtgnet-table1", "--fold", "0,2", "--json").json
        rows = {row[0]: row[1:4] for row in csv.reader(Path(found["files"][1]).read_text().splitlines())}
        assert rows["cell"] == ["fold 0", "fold 2", "mIoU"]
        assert float(rows["5-shot"][2]) == pytest.approx(found["cells"][1]["miou"], abs=1e-3)
        assert rows["published: MTGNet, CLIP ViT-B/16, 1-shot"] == ["77.7", "76.0", "76.85"]
        assert "are for COCO-20i" in fss("ablate", "--grid", "mtgnet-table2").error

    @pytest.mark.parametrize(
        ("line", "words"),
        [
            ("train --fold 4", "--fold 4 is not a fold"),
            ("train --data missing", "missing is not a folder"),
            ("train --data .", "no known layout"),
            ("train --arch mtg", "Did you mean mtgnet"),
            ("train --recipe quik", "Did you mean quick"),
            ("train --set train.lrr=1", "Did you mean train.lr"),
            ("train --set train.lr", "KEY=VALUE"),
            ("train --set clip.size=60", "Use 56 or 64"),
            ("train --set prompts=nothing.yaml", "no prompt file"),
            ("train --shots 0", "train.shots=0"),
            ("train --shots 8 --fold all", "need 9 train images"),
            ("train --device cuda:99", "--device cuda:99"),
            ("train --device tpu", "--device tpu"),
            ("evaluate nowhere", "not a run folder"),
            ("evaluate --prior best", "no prior called best"),
            ("evaluate --picture a.txt", "ends in .png"),
            ("ablate", "Say what to ablate"),
            ("ablate --tau 0.5:1.2", "mtgnet.tau=1.1"),
            ("ablate --tau 0.5,0.6 --arch mfgnet", "does not read mtgnet.tau"),
            ("ablate --vary eval.presence=0.2,0.8", "Only fss predict reads"),
            ("ablate --vary eval.shots=1,8", "need 9 val images"),
            ("ablate --tau 0:1:0.01 --vary train.seed=1,2,3", "303 cells"),
            ("ablate --grid table3", "no grid called table3"),
            ("ablate --grid mtgnet-table6 --fold 0", "This grid scores train"),
            ("prompts show unicorn", "no class unicorn"),
        ],
    )
    def test_bad_input_gets_one_error_before_any_long_work(self, fss, line, words):
        assert words in fss(*line.split(), "--json").error
        assert not list(Path().glob("fss-work/cache")) + list(Path().glob("fss-work/runs"))

    def test_prompts_show_and_plot(self, fss):
        assert "a train's locomotive" in fss("prompts", "show", "Train").out
        Path("mine.yaml").write_text("classes: {cat: [same words], dog: [a dog, a puppy, same words]}")
        found = fss("prompts", "plot", "--set", "prompts=mine.yaml", "--json").json
        assert ("dog", "same words", "cat") in [(c["name"], c["description"], c["rival"]) for c in found["collisions"]]
        assert Image.open(found["plot"]).width > 500

    def test_data_check(self, fss):
        found = fss("data", "check", "--json").json
        assert (found["complete"], found["problems"]) == (False, [])
        assert found["complete_splits"] == {"train": False, "val": False}
        assert found["classes"][7] == {"label": 8, "name": "cat", "fold": 1, "train_pool": 8, "val_pool": 8}


@pytest.mark.parametrize(
    ("train", "val", "title"),
    [
        (True, True, "PASCAL-5i (40 train and 40 val images)"),
        (False, True, "the whole PASCAL-5i test set (40 train and 40 val images; not its whole training set)"),
        (True, False, "the whole PASCAL-5i training set, but not its test set"),
        (False, False, "not the PASCAL-5i benchmark"),
    ],
)
def test_the_two_splits_are_judged_separately(fss, on_voc, monkeypatch, train, val, title):
    sizes = {"train": (40, 99) if train else (41, 99), "val": (40, 40) if val else (39, 39)}
    monkeypatch.setitem(BENCHMARKS, "pascal", Benchmark("PASCAL-5i", sizes))
    found = fss("data", "check", "--json").json
    assert title in found["data"]
    assert (found["complete"], found["complete_splits"]) == (train and val, {"train": train, "val": val})
    assert ("whole PASCAL-5i test set" in found["verdict"]) == val
    assert ("whole PASCAL-5i training set" in found["verdict"]) == train


def test_bench_times_every_stage_of_the_architectures(fss, monkeypatch):
    monkeypatch.setattr("fsscli.devices.Processor.bench_episodes", 8)
    monkeypatch.setattr(bench, "yardstick", lambda: nullcontext(lambda: 2.0))
    found = fss("bench", "--rounds", 1, "--device", "cpu", "--json").json
    assert (list(found["architectures"]), found["labelling"]) == (["mtgnet", "mfgnet", "fusion"], {})
    assert min(found["start_up_seconds"], found["peak_memory_bytes"]) > 0
    for measured in found["architectures"].values():
        assert tuple(measured["stages"]) == bench.ARCHITECTURE_STAGES
        assert all(stage["y"] == stage["seconds"] / 2 > 0 for stage in measured["stages"].values())
        assert measured["cache_bytes_per_view"] > 64 * (16 + 32)


def test_bench_times_every_stage_of_labelling(fss, monkeypatch, fusion_run):
    monkeypatch.setenv("FSS_CLICK_WEIGHTS", "random")
    monkeypatch.setattr(bench, "yardstick", lambda: nullcontext(lambda: 2.0))
    found = fss("bench", "--weights", fusion_run.folder, "--device", "cpu", "--json", tiny=False).json
    (measured,) = found["labelling"].values()
    assert (found["architectures"], list(measured["stages"])) == ({}, list(bench.LABELLING_STAGES))
    assert all(stage["y"] > 0 for stage in measured["stages"].values())


def test_bench_runs_one_stage_against_the_real_yardstick(fss):
    assert "Did you mean" in fss("bench", "--stage", "encod").error
    printed = fss("bench", "--arch", "mtgnet", "--stage", "cache read", "--rounds", 1, "--device", "cpu").out
    assert [stage for stage in bench.STAGES if f"  {stage}  " in printed] == ["cache read"]
    assert "Y = " in printed


def test_bench_needs_no_network_unless_labelling_is_asked_for(fss, monkeypatch, tmp_path):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    monkeypatch.setattr(bench, "yardstick", lambda: nullcontext(lambda: 2.0))
    monkeypatch.setattr(bench.ArchitectureBench, "stages", lambda _: iter([1.0] * 6))
    done = fss("bench", "--json", tiny=False)
    assert (len(done.json["architectures"]), done.json["labelling"]) == (3, {})
    assert "fusion-fast is not timed" in done.err
    assert "could not be downloaded" in fss("bench", "--stage", "fit", tiny=False).error


def test_the_users_cache_is_listed_and_emptied(fss, monkeypatch, tmp_path):
    monkeypatch.setenv("FSS_CACHE_DIR", str(tmp_path / "usual"))
    usual, moved = RecentFeatures(), RecentFeatures(tmp_path / "moved")
    usual.put("weights-dino", {"codes": torch.zeros(500_000)})
    moved.put("dino-1", {"codes": torch.zeros(250_000)})
    (usual.folder / "mine.txt").write_text("not an entry")
    listed = fss("cache", "list", "--workdir", "moved", "--json", tiny=False).json["user_caches"]
    megabytes = [{kind: size // 10**6 for kind, size in cache["bytes"].items()} for cache in listed]
    assert megabytes == [{"features": 0, "weights": 2}, {"features": 1, "weights": 0}]
    assert fss("cache", "remove", "--unused", "--workdir", "moved", "--json", tiny=False).json["bytes"] == 0
    assert fss("cache", "remove", "--user", "--workdir", "moved", "--json", tiny=False).json["bytes"] // 10**6 == 3
    assert [path.name for cache in (usual, moved) for path in cache.folder.iterdir()] == ["mine.txt"]


@pytest.mark.usefixtures("real_data")  # where the real images are, the real encoders can be downloaded
@pytest.mark.skipif(not hardware(torch.device("cpu")).has_int8, reason="only 8-bit weights are kept")
def test_predicting_from_a_taught_file_imports_no_slow_library_that_it_can_do_without(fss):
    sample = Path(__file__).parents[1] / "sample"
    example = ["--support", sample / "person.jpg", "--mask", sample / "person.png", "--device", "cpu"]
    assert fss("teach", *example, "--weights", "fusion-fast", "--out", "a.fss", tiny=False).code == 0
    script = "import sys\nfrom fsscli.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    words = ["predict", sample / "photos" / "cat.jpg", "--weights", "a.fss", "--out", "masks", "--device", "cpu"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True)
    slow = {"timm", "open_clip", "torchvision", "transformers", "torch._dynamo", "sympy", "sklearn", "matplotlib"}
    assert "Labelled 1 images" in done.stdout
    assert slow & set(done.stdout.split()) == set()


def test_real_clip_finds_real_objects(fss, real_data, monkeypatch):
    """A few images of each class, at CLIP's own size. Marking every pixel scores about 20."""
    monkeypatch.setattr("fsscli.experiments.evaluate.BASE_EPISODES", 8)
    flags = ["--set", "clip.size=224", "--recipe", "quick", "--data", real_data / "VOCdevkit"]
    flags += ["--fold", 1, "--seeds", 1, "--episodes", 20, "--set", "prompts=few.yaml"]
    Path("few.yaml").write_text('{templates: ["a photo of {}."], fallback: ["a {}"], classes: {cat: [a cat]}}')
    assert fss("evaluate", "--prior", "acc", *flags, "--json", tiny=False).json["miou"] > 45
