"""VOC, shapes, folds, episodes and views."""

import shutil
from itertools import islice

import numpy as np
import pytest
from conftest import save_mask
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from scipy.io import savemat

from fsscli.config.settings import AugmentSettings, DataSettings
from fsscli.data.dataset import Dataset, Sample, compress_labels
from fsscli.data.episodes import episode_stream
from fsscli.data.folds import FOLDS, all_pools, episode_pools, novel_labels
from fsscli.data.views import Transform
from fsscli.errors import FssError
from fsscli.experiments.session import Session
from fsscli.formats.masks import read_labels

SMALL = DataSettings(min_pixels=40, novel_images="keep")


def opened(path):
    return Session(path.parent.parent / "work", path, "cpu").unchecked_dataset


@pytest.fixture(scope="module")
def dataset(voc_template):
    return opened(voc_template)


def test_voc_676_has_the_known_counts(real_data, tmp_path):
    dataset = Session(tmp_path, real_data / "VOCdevkit", "cpu").dataset
    val = [all_pools(dataset, fold, "val", DataSettings()) for fold in FOLDS]
    sizes = [[17, 13, 15, 14, 16], [18, 22, 22, 31, 15], [25, 30, 22, 18, 120], [19, 16, 28, 22, 20]]
    assert [[len(pool) for pool in pools.images.values()] for pools in val] == sizes
    assert [len(pools.queries) for pools in val] == [75, 99, 166, 102]
    for rule, counts in {"keep": [261, 270, 236, 269], "drop": [221, 207, 144, 229]}.items():
        assert [len(all_pools(dataset, f, "train", DataSettings(novel_images=rule)).queries) for f in FOLDS] == counts
    assert "not the PASCAL-5i benchmark" in dataset.title


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=20), elements=st.sampled_from([0, 1, 7, 255])))
def test_label_maps_survive_the_index(labels):
    packed, counts = compress_labels(labels)
    sample, offsets = Sample("a", "val", "a", "0", *labels.shape), np.array([0, len(packed)])
    dataset = Dataset("pascal", None, [], [sample], None, np.frombuffer(packed, np.uint8), offsets, [], [])
    assert np.array_equal(dataset.labels(0), labels)
    assert np.array_equal(counts, np.bincount(labels.ravel(), minlength=256))


def test_sbd_adds_train_images_but_never_val_ones_and_vocs_mask_wins(voc):
    sbd = voc.parent.parent / "benchmark_RELEASE" / "dataset"
    for folder in (sbd / "cls", sbd / "img", voc / "SegmentationClassAug"):
        folder.mkdir(parents=True)
    for name in ("extra_a", "extra_b", "train_00", "val_00"):
        savemat(sbd / "cls" / f"{name}.mat", {"GTcls": {"Segmentation": np.full((6, 9), 3, np.uint8), "Other": 1}})
        Image.new("RGB", (9, 6)).save(sbd / "img" / f"{name}.jpg")
    Image.new("L", (9, 6), 5).save(voc / "SegmentationClassAug" / "extra_b.png")
    dataset = opened(voc)
    labels = {(sample.split, sample.name): dataset.labels(index) for index, sample in enumerate(dataset.samples)}
    assert (len(labels), dataset.problems) == (82, [])
    assert (labels["train", "extra_a"] == 3).all()
    assert (labels["train", "extra_b"] == 5).all()
    assert np.array_equal(labels["train", "train_00"], read_labels(voc / "SegmentationClass" / "train_00.png"))
    (sbd / "train_noval.txt").write_text("extra_a\n")
    assert [sample.name for sample in opened(voc).samples if "extra" in sample.name] == ["extra_a"]


def test_every_problem_is_found_and_names_its_file(voc, fss):
    masks = voc / "SegmentationClass"
    save_mask(np.full_like(read_labels(masks / "val_01.png"), 77), masks / "val_01.png")
    save_mask(np.zeros((5, 5), np.uint8), masks / "val_02.png")
    Image.open(masks / "val_03.png").convert("RGB").save(masks / "val_03.png")
    (voc / "JPEGImages" / "val_04.jpg").write_bytes(b"not a picture")
    (voc / "JPEGImages" / "val_05.jpg").unlink()
    (voc / "JPEGImages" / "val_06.jpg").write_bytes((voc / "JPEGImages" / "val_06.jpg").read_bytes()[:-300])
    checked = fss("data", "check", voc)
    assert checked.code == 1
    for words in (
        "val_01.png holds the values [77]",
        "val_02.png is 5 x 5",
        "val_03.png is an RGB",
        "val_04.jpg cannot",
        "val_06.jpg cannot",
        "val_05 has no image",
    ):
        assert words in checked.out
    assert "val_01.png" in fss("train", "--data", voc).error


def test_lists_as_windows_saves_them(voc, dataset):
    path = voc / "ImageSets" / "Segmentation" / "val.txt"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    (voc / "JPEGImages" / "._val_00.jpg").write_bytes(b"resource fork")
    (voc / "JPEGImages" / "val_01.jpg").rename(voc / "JPEGImages" / "val_01.JPG")
    assert opened(voc).fingerprint == dataset.fingerprint


def test_a_changed_mask_is_noticed_and_a_move_is_not(voc, tmp_path):
    before = opened(voc).fingerprint
    assert opened(shutil.copytree(voc, tmp_path / "else" / "where")).fingerprint == before
    path = voc / "SegmentationClass" / "val_00.png"
    save_mask(read_labels(path)[::-1].copy(), path)
    assert opened(voc).fingerprint != before


def test_training_pools_hold_no_test_class(dataset):
    for fold in FOLDS:
        novel = novel_labels(dataset, fold, SMALL)
        assert novel == list(range(5 * fold + 1, 5 * fold + 6))
        assert not set(novel) & all_pools(dataset, fold, "train", SMALL).images.keys()
        dropped = all_pools(dataset, fold, "train", DataSettings(min_pixels=40))
        assert dropped.queries
        assert not dataset.areas[dropped.queries][:, novel].any()


@given(st.integers(0, 1000), st.integers(0, 3), st.integers(1, 5), st.integers(0, 70))
def test_episodes_follow_the_protocol(dataset, seed, fold, shots, start):
    pools = episode_pools(dataset, fold, "val", SMALL, shots)
    episodes = list(islice(episode_stream(dataset, pools, shots, seed), 80))
    assert sorted(episode.query.image for episode in episodes[: len(pools.queries)]) == pools.queries
    for label, query, supports in episodes:
        assert dataset.areas[query.image, label] > 0
        assert len({view.image for view in supports} & set(pools.images[label]) - {query.image}) == shots
    assert list(islice(episode_stream(dataset, pools, shots, seed, start=start), 80 - start)) == episodes[start:]
    assert [e[:2] for e in islice(episode_stream(dataset, pools, 1, seed), 80)] == [e[:2] for e in episodes]
    assert list(islice(episode_stream(dataset, pools, shots, seed + 1), 80)) != episodes


def test_a_pool_too_small_for_k_is_refused_by_name(dataset):
    with pytest.raises(FssError, match=r"8-shot episodes need 9 val images.*aeroplane has 8"):
        episode_pools(dataset, 0, "val", SMALL, 8)


def test_shapes_fill_5_shot_episodes_in_every_fold_and_never_change(tmp_path):
    first, second = (Session(tmp_path / name).dataset for name in "ab")
    assert first.fingerprint == second.fingerprint
    assert ((first.areas[:, 1:] >= 2048).sum(1) == 3).all()
    for fold in FOLDS:
        assert len(episode_pools(first, fold, "val", DataSettings(), 5).images) == 3
        assert len(episode_pools(first, fold, "train", DataSettings(novel_images="drop"), 1).images) == 9


@given(st.integers(0, 10_000))
def test_a_view_moves_pixels_and_labels_together(view):
    labels = np.zeros((60, 90), np.uint8)
    labels[10:40, 15:45] = 1
    transform = Transform.of("abcdef01", view, AugmentSettings(scale=(0.8, 1.25)))
    bright = transform.pixels(Image.fromarray(labels * 255).convert("RGB"), 64)[..., 0] > 127
    moved = transform.labels(labels, 64)
    assert set(np.unique(moved)) <= {0, 1, 255}
    assert (bright & (moved == 1)).sum() / (bright | (moved == 1)).sum() > 0.85
    assert np.array_equal(Transform(mirror=True).labels(labels, 30), Transform().labels(labels, 30)[:, ::-1])


def test_balanced_training_draws_every_class_equally_often(dataset):
    pools = episode_pools(dataset, 0, "train", SMALL, 1)
    episodes = list(islice(episode_stream(dataset, pools, 1, 0, range(2), balance=True), len(pools.queries)))
    assert np.ptp(np.bincount([episode.label for episode in episodes])[6:]) <= 1
    assert all(episode.query.image in pools.images[episode.label] for episode in episodes)
    assert {episode.query.number for episode in episodes} == {0, 1}
