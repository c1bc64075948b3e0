"""Real processes: several under torchrun, several in one work folder, and ones that are killed or starved."""

import json
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import TINY_FLAGS
from forked import Forked
from PIL import Image

from fsscli.store.cache import FeatureCache
from fsscli.store.runs import Run

LOCAL = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


def start(*words, launcher=(), wrapper=(), tiny=True, environment=None, **options):
    """With one thread, so that several can share few cores."""
    arguments = [words[0], *(TINY_FLAGS if tiny else []), *words[1:], "--json"]
    if not (launcher or wrapper or environment or options):
        return Forked(arguments, os.environ | LOCAL)
    return python(*launcher, "-m", "fsscli", *arguments, wrapper=wrapper, environment=environment, **options)


def python(*arguments, wrapper=(), environment=None, **options):
    command = [*wrapper, sys.executable, *map(str, arguments)]
    environment = os.environ | LOCAL | (environment or {})
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment, **options
    )


def result(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return json.loads(out)


def failure(process):
    out, err = process.communicate(timeout=300)
    assert (process.returncode, out, err.count("Error:")) == (1, "", 1), err
    assert "Traceback" not in err
    return err


def cached(workdir):
    """Every entry's checksum, and how many rows the shards have."""
    found, rows = {}, 0
    for folder in Path(workdir).glob("cache/*"):
        cache = FeatureCache(folder, {})
        assert not cache.scan()
        assert not list(cache.verify())
        found |= {(folder.name, key): cache.read([key], ["dense"])["dense"].numpy().tobytes() for key in cache.places}
        rows += sum(
            max(row for name, row in cache.places.values() if name == shard.name) + 1 for shard in folder.glob("*.h5")
        )
    return found, rows


def losses(run):
    return [json.loads(line)["loss"] for line in Path(run, "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(autouse=True)
def on_voc(voc_template, monkeypatch):
    monkeypatch.setenv("FSS_DATA", str(voc_template))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def under_torchrun(*words, **options):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return start(*words, "--workdir", "two", launcher=[*launcher, f"--master-port={free_port()}"], **options)


def as_two(command, *words):
    """The leader's result, from two processes with torchrun's environment."""
    arguments = [command, *TINY_FLAGS, *words, "--workdir", "two", "--json"]
    leader, other = [Forked(arguments, os.environ | LOCAL | rank) for rank in two_ranks()]
    found = result(leader)
    assert (other.communicate(timeout=60)[0], other.returncode) == ("", 0)
    return found


def two_ranks():
    """The environments of a job's processes, as on two machines: no torchrun ends one when the other fails."""
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return [shared | {"RANK": str(rank)} for rank in range(2)]


def test_two_processes_give_the_results_of_one(fss):
    assert as_two("cache-features")["encoded"] == fss("cache-features", "--device", "cpu", "--json").json["encoded"]
    assert cached("two") == cached("fss-work")
    # Five episodes do not divide by two, and every dropout is on.
    flags = ["--set", "train.batch_size=5", "--set", "train.max_episodes=30", "--set", "mtgnet.dropout=0.1"]
    flags += ["--set", "train.lr=1e-4", "--set", "train.input_lr=1e-4", "--device", "cpu"]
    (two,), (one,) = as_two("train", *flags)["runs"], fss("train", *flags, "--json").json["runs"]
    assert losses(two) == pytest.approx(losses(one), rel=1e-4)
    scored = [
        run("evaluate", "--prior", "visual", "--device", "cpu") for run in (as_two, lambda *w: fss(*w, "--json").json)
    ]
    assert scored[0]["miou"] == pytest.approx(scored[1]["miou"], abs=0.01)
    assert scored[0]["miou"] > 5
    grid = ["--arch", "fusion", "--vary", "train.seed=1,2", "--set", "runtime.micro_batch=1", "--device", "cpu"]
    cells = as_two("ablate", *grid)["cells"], fss("ablate", *grid[:4], "--device", "cpu", "--json").json["cells"]
    for two, one in zip(*cells, strict=True):
        assert losses(two["runs"][0]) == pytest.approx(losses(one["runs"][0]), rel=1e-4)
        assert two["miou"] == pytest.approx(one["miou"], abs=0.1)


def test_two_processes_label_a_folder_as_one_does(fss, voc_template, fusion_run):
    photos = Path("photos")
    photos.mkdir()
    for path in sorted(voc_template.glob("JPEGImages/val*"))[:7]:
        shutil.copy(path, photos)
    (photos / "val_00b.jpg").write_text("This one falls to the second process.")
    words = ["predict", photos, "--examples", voc_template, "--class", "cat", "--shots", 2, "--format", "all"]
    words += ["--weights", fusion_run.folder, "--device", "cpu"]
    two = under_torchrun(*words, "--out", "by-two", tiny=False)
    one = fss(*words, "--out", "by-one", "--workdir", "one", "--json", tiny=False)
    out, err = two.communicate(timeout=300)
    assert (two.returncode, one.code, err.count("Skipped:")) == (1, 1, 1), err
    reports = [json.loads(text) | {"seconds": 0, "out": ""} for text in (out, one.out)]
    assert reports[0] == reports[1]
    assert reports[0]["images"] == 7
    files = [{p.relative_to(f): p.read_bytes() for p in Path(f).rglob("[!.]*.*")} for f in ("by-two", "by-one")]
    assert files[0] == files[1]
    assert any(Image.open(path).getbbox() for path in Path("by-two").glob("*.png"))


def test_workers_need_no_shared_memory_and_sigterm_to_their_group_saves_the_run():
    """torchrun ends each process's group like this. /dev/shm is made tiny where the system allows it."""
    wrapper = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16k tmpfs /dev/shm && exec "$0" "$@"']
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        wrapper = []
    words = ["train", "--arch", "mfgnet", "--set", "features=live", "--set", "train.max_episodes=100000"]
    words += ["--set", "train.epochs=100", "--set", "runtime.workers=2", "--set", "runtime.checkpoint_seconds=1000"]
    jobs = [start(*words, wrapper=wrapper, environment=rank, start_new_session=True) for rank in two_ranks()]
    try:
        deadline = time.monotonic() + 200
        while not any(path.stat().st_size for path in Path().glob("fss-work/runs/*/*/metrics.jsonl")):
            assert time.monotonic() < deadline
            assert [job.poll() for job in jobs] == [None, None]
            time.sleep(0.05)
        for job in jobs:
            os.killpg(job.pid, signal.SIGTERM)
        assert ["Traceback" in job.communicate(timeout=60)[1] for job in jobs] == [False, False]
    finally:
        for job in jobs:
            job.kill()
    assert [job.returncode for job in jobs] == [128 + signal.SIGTERM] * 2
    run = Run(next(Path().glob("fss-work/runs/*/fold0")))
    assert run.load(run.resume_state)[1]["step"] == len(run.metrics()) >= 20


FAILING_JOB = """
import atexit, time, torch
from fsscli.progress import Reporter
from fsscli.training import group

def hang():
    time.sleep(600)

torch.distributed.destroy_process_group = hang  # as NCCL's does while another process is not ready for it
atexit.register(hang)
group.CALL_SECONDS = group.EXIT_SECONDS = 0.5
processes = group.ProcessGroup.join(torch.device("cpu"))
assert processes.gather("x" * processes.rank) == ["", "x"]
with processes.track(Reporter(), "Uneven work", 1) as advance:
    for _ in range(25 * processes.rank):
        time.sleep(0.05)
        advance(1)
with processes.track(Reporter(), "Endless work", 1) as advance:
    while processes.leads:
        time.sleep(0.05)
        advance(1)
    raise OSError("The disk is full")
"""


def test_one_failed_process_ends_the_other_even_if_closing_the_group_would_hang():
    jobs = [python("-c", FAILING_JOB, environment=rank) for rank in two_ranks()]
    try:
        survivor, failed = (job.communicate(timeout=60)[1] for job in jobs)
    finally:
        for job in jobs:
            job.kill()
    assert [job.returncode for job in jobs] == [1, 1]
    assert "The disk is full" in failed
    assert "FssError: Process 0 lost touch with the others" in survivor


def test_four_folds_and_two_cache_builders_share_a_work_folder():
    jobs = [start("cache-features") for _ in range(2)] + [start("train", "--fold", fold) for fold in range(4)]
    runs = [run for found in map(result, jobs) for run in found.get("runs", [])]
    assert [Path(run, "model.safetensors").is_file() for run in runs] == [True] * 4
    entries, rows = cached("fss-work")
    assert len(entries) == rows == 120


def outputs(folder):
    if not any(Path(folder).glob("runs/*")) and any(Path(folder).glob("cache/*")):
        return cached(folder)
    kept = (path for path in Path(folder).rglob("*") if path.suffix in (".png", ".txt", ".csv", ".html", ".jpg"))
    kept = [*kept, *Path(folder).glob("runs/*/*/m*")]
    return {path.relative_to(folder): path.read_bytes() for path in kept}


@pytest.mark.parametrize("command", ["cache-features", "train", "ablate", "predict"])
def test_after_kills_at_random_moments_the_same_command_finishes_alike(command, voc_template, fusion_run):
    def launch(folder):
        if command == "predict":
            words = [voc_template / "JPEGImages", "--examples", voc_template, "--class", "cat", "--format", "yolo"]
            return start(command, *words, "--weights", fusion_run.folder, "--out", folder, tiny=False)
        words = ["--workdir", folder, "--set", "runtime.checkpoint_seconds=0.05", "--set", "train.max_episodes=80"]
        words += {"cache-features": ["--set", "train.views=12"], "ablate": ["--tau", "0.5,0.7"]}.get(command, [])
        return start(command, *words)

    watched = {"cache-features": "cache/*/*.h5", "predict": "*.png"}.get(command, "runs/*/*/resume.safetensors")
    whole, chance = launch("whole"), random.Random(command)
    for number, code in ((signal.SIGINT if command != "train" else signal.SIGTERM, 0), (signal.SIGKILL, -9)):
        seen, process = {(path, path.stat().st_mtime_ns) for path in Path("cut").glob(watched)}, launch("cut")
        while process.poll() is None and not {(p, mtime(p)) for p in Path("cut").glob(watched)} - seen:
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.1))
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=300)[1]
        assert process.returncode in (0, code or 128 + number)
    resumed, complete = result(launch("cut")), result(whole)
    assert outputs("cut") == outputs("whole")
    assert not list(Path("cut").rglob("*.partial"))
    for key in resumed.keys() & {"encoded", "episodes", "images"}:
        assert resumed[key] < complete[key]


def mtime(path):
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def test_a_full_disk_keeps_earlier_work(fss):
    fss("cache-features", "--device", "cpu")
    before = cached("fss-work")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    jobs = [start(*words, preexec_fn=limit) for words in (["cache-features", "--set", "train.views=4"], ["train"])]
    for message, name in zip(map(failure, jobs), (".h5", "model.safetensors"), strict=True):
        assert name in message
        assert "free space" in message
    assert cached("fss-work") == before
    assert not list(Path().rglob("*.partial"))
    assert fss("train").code == 0


def test_a_read_only_work_folder_is_named():
    Path("locked").mkdir(0o555)
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root may write anywhere, and setpriv is not there to take that away")
    plain = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    command = [*plain, sys.executable, "-m", "fsscli", "train", *TINY_FLAGS, "--workdir", "locked"]
    message = failure(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
    assert "Permission denied: 'locked" in message


# The hub's client would wait between its retries.
IMPATIENT = "import time; time.sleep = lambda seconds: None; from fsscli.cli.main import main; main()"


def test_without_a_network_the_model_and_the_remedy_are_named(voc_template, tmp_path):
    with socket.socket() as closed:  # bound and not listening, so it refuses every connection
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
        hub |= {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")}
        message = failure(python("-c", IMPATIENT, "prompts", "build", environment=hub))
    assert "ViT-B-16-quickgelu" in message
    assert "--set clip.weights=FILE" in message
