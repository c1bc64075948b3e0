"""An output folder keeps its classes and its corrections, and its exports agree with its masks."""

import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from folders import (
    COLOURS,
    SHAPE,
    ByColour,
    areas,
    batch,
    class_list,
    coco_masks,
    edit_json,
    labelme_mask,
    mask_of,
    named,
    paint,
    run,
    scene,
    yolo_masks,
)
from PIL import Image, ImageFilter

from fsscli.errors import FssError
from fsscli.labelling import corrections, journal, record
from fsscli.labelling.edits import read_edit
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.pictures import mask_png
from fsscli.labelling.publish import publish
from fsscli.labelling.queries import find_queries
from fsscli.labelling.written import Conflict

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
ALL = "coco yolo labelme overlay"
TWO = np.zeros(SHAPE, np.uint8)
TWO[4:24, 4:30], TWO[20:44, 30:60] = 1, 2


@pytest.fixture(autouse=True)
def images(clean_environment):
    batch("in", 0, 1, 2)


def registered(inputs="in", *classes):
    out = OutputFolder(Path("out"))
    out.register(find_queries([Path(inputs)], out))
    out.classes.numbering(classes)
    return out


def reordered(image):
    return image.remap_palette([3, 2, 0, 4, 1]) if image.mode == "P" else image.quantize()


def erased(image):
    """The background keeps a class's colour under its transparency."""
    pixels = np.array(image.convert("RGBA"))
    pixels[np.asarray(image) == 0] = (128, 0, 0, 0)
    return Image.fromarray(pixels)


def recoloured(image, palette):
    image.putpalette(palette)
    return image


SAVED_AS = {
    "palette": lambda image: image,
    "another palette order": reordered,
    "RGB": lambda image: image.convert("RGB"),
    "quantised RGB": lambda image: image.convert("RGB").quantize(),
    "a colour profile's drift": lambda image: image.convert("RGB").point(lambda value: value + 5),
    "transparent": erased,
    "grey numbers": lambda image: Image.fromarray(np.asarray(image)),
    "16-bit numbers": lambda image: Image.fromarray(np.asarray(image).astype(np.uint16)),
    "a black palette": lambda image: recoloured(image, [0] * 9),
    "other colours": lambda image: recoloured(image, [0, 0, 0, 250, 10, 200, 10, 200, 250]),
}


def stored(labels):
    Path("mask.png").write_bytes(mask_png(labels))
    return Image.open("mask.png").copy()


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_mask_means_the_same_however_it_is_saved(way):
    SAVED_AS[way](stored(TWO)).save("saved.png", bits=8)
    assert np.array_equal(read_edit(Path("saved.png"), {1: "cat", 2: "dog"}), TWO)


def test_soft_edges_go_to_the_nearer_side_and_white_is_the_only_class():
    stored(TWO).convert("RGB").filter(ImageFilter.GaussianBlur(0.3)).save("soft.png")
    assert np.array_equal(read_edit(Path("soft.png"), {1: "cat", 2: "dog"}), TWO)
    for mode in ("1", "L", "RGB"):
        Image.fromarray(TWO > 0).convert(mode).save("white.png")
        assert np.array_equal(read_edit(Path("white.png"), {3: "cat"}), 3 * (TWO > 0))


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (lambda: Image.fromarray(TWO > 0), "#ffffff.*#800000 for cat"),
        (lambda: Image.fromarray(TWO * 2), "the value 4"),
        (lambda: stored(TWO * 2), "#000080"),
        (lambda: scene(0), "no class of its folder"),
    ],
)
def test_a_mask_that_could_mean_several_things_is_refused(image, words):
    image().save("saved.png")
    with pytest.raises(Conflict, match=words):
        read_edit(Path("saved.png"), {1: "cat", 2: "dog"})


def test_a_correction_keeps_its_class_when_classes_are_added_or_reordered():
    run("cat", formats="coco")
    white = np.asarray(Image.open("out/0.png")) > 0
    white[40:, :12] = True
    Image.fromarray(white).save("out/0.png")
    saved = Path("out/0.png").read_bytes()
    assert run("bird cat").corrected == ["0"]
    assert (class_list(), Path("out/0.png").read_bytes()) == (["cat", "bird"], saved)
    assert np.array_equal(coco_masks()["0"], np.where(white, "cat", ""))
    assert set(coco_masks()["1"].ravel()) == {"", "cat", "bird"}
    assert run("bird cat").images == 0


def test_saving_a_file_again_unchanged_is_no_correction():
    run("cat dog", formats="labelme coco")
    before = coco_masks()
    reordered(Image.open("out/0.png")).save("out/0.png")
    edit_json("out/labelme/1.json", lambda content: content.update(version="6.0", imageData="AAAA"))
    done = run("cat dog")
    assert (done.images, done.corrected, done.kept) == (0, [], [])
    assert all(np.array_equal(mask, before[name]) for name, mask in coco_masks().items())
    assert run("cat dog bird").images == 3


def test_a_labelme_edit_is_the_truth_and_may_bring_a_class():
    run("cat dog", formats="labelme")
    box = {"label": "Big fox", "shape_type": "rectangle", "points": [[2, 30], [9, 39]]}
    edit_json("out/labelme/0.json", lambda content: content.update(shapes=[content["shapes"][1], box]))
    saved = Path("out/labelme/0.json").read_bytes()
    run("cat dog bird", formats="coco")
    assert (class_list(), Path("out/labelme/0.json").read_bytes()) == (["cat", "dog", "Big fox", "bird"], saved)
    assert np.bincount(np.asarray(Image.open("out/0.png")).ravel())[1:].tolist() == [0, 280, 80]
    assert np.array_equal(coco_masks()["0"], mask_of("0"))
    Path("out/0.png").unlink()
    assert run("cat dog bird").corrected == ["0"]
    paint("out/0.png", 1)
    run("cat dog bird")
    assert np.array_equal(labelme_mask("out/labelme/0.json"), mask_of("0"))
    assert saved in [path.read_bytes() for path in Path("out/.fss/replaced").rglob("*.json")]


@pytest.mark.parametrize("wrong", ["out/0.png", "out/labelme/0.json"])
def test_two_corrections_of_one_image_stop_the_run_until_one_is_deleted(wrong):
    run("cat", formats="labelme")
    paint("out/0.png", 1)
    edit_json("out/labelme/0.json", lambda content: content.update(shapes=[]))
    with pytest.raises(Conflict, match=r"out/0\.png and .*out/labelme/0\.json"):
        run("cat")
    Path(wrong).unlink()
    assert run("cat").corrected == ["0"]
    assert (mask_of("0") == "cat").sum() == (0 if wrong == "out/0.png" else 280 + 96)


def test_a_labelme_file_that_was_open_does_not_undo_a_later_correction():
    run("cat", formats="labelme")
    in_the_editor = Path("out/labelme/0.json").read_text()
    OutputFolder(Path("out")).accept("0", (TWO > 0).view(np.uint8))
    Path("out/labelme/0.json").write_text(in_the_editor)
    with pytest.raises(Conflict, match="both corrected"):
        run("cat")


@pytest.mark.parametrize("size", [(64, 48), (80, 60)])
@pytest.mark.parametrize("is_taken_in", [False, True])
def test_a_correction_does_not_pass_to_another_picture(size, is_taken_in):
    run("cat", formats="coco")
    paint("out/0.png", 1)
    if is_taken_in:
        run("cat")
    scene(7).resize(size).save("in/0.png")
    with pytest.raises(Conflict, match=r"out/0\.png was corrected for another picture: .*in/0\.png"):
        run("cat")
    os.utime("out/0.png", (time.time() + 1,) * 2)
    if size != SHAPE[::-1]:
        with pytest.raises(Conflict, match=r"out/0\.png"):
            run("cat")
        Path("out/0.png").unlink()
    assert len(run("cat").corrected) == (size == SHAPE[::-1])
    assert coco_masks()["0"].shape == size[::-1]


def test_a_correction_is_predicted_anew_only_when_the_user_says_so():
    run("cat")
    predicted = mask_of("0")
    for name in ("0", "1", "2"):
        paint(f"out/{name}.png", 1)
    saved = Path("out/0.png").read_bytes()
    assert run("cat", "in/0.png", redo=True).corrected == ["1", "2"]
    assert np.array_equal(mask_of("0"), predicted)
    assert [path.read_bytes() for path in Path("out/.fss/replaced").rglob("0.png")] == [saved]
    Path("out/1.png").unlink()
    assert run("cat").corrected == ["2"]


def test_every_export_covers_all_batches_and_follows_without_being_asked_again():
    run("cat")
    run("cat dog", batch("more", 3), ALL)
    assert set(coco_masks()) == set(yolo_masks()) == {row["image"] for row in areas()} == set("0123")
    assert Path("out/review/index.html").read_text().count("<figure>") == 4
    assert "No example shows cat" in run("bird").notes[-1]
    assert [set(coco_masks()[name].ravel()) for name in "03"] == [{"", "bird"}, {"", "cat", "dog"}]
    shutil.rmtree("out/yolo")
    Path("out/3.png").unlink()
    run("bird")
    assert not Path("out/yolo").exists()
    assert not list(Path("out").rglob("3.*"))


def test_a_moved_or_copied_folder_is_still_up_to_date():
    run("cat", formats=ALL)
    paint("out/0.png", 1)
    run("cat")
    for folder in ("in", "out"):
        shutil.copytree(folder, f"copy/{folder}", copy_function=shutil.copyfile)
    done = run("cat", "copy/in", out="copy/out")
    assert (done.images, done.corrected, done.kept) == (0, ["0"], [])
    Path("in").rename("moved")
    assert "3 images with masks are no longer" in run("cat", batch("more", 3)).notes[0]
    assert len(coco_masks()) == 4
    shutil.rmtree("out/coco/images")
    assert "exports lack each image" in run("cat", "more").notes[0]
    assert list(coco_masks()) == ["3"]
    assert run("cat", "moved").images == 0
    assert np.array_equal(labelme_mask("out/labelme/0.json"), mask_of("0"))


def test_the_newest_corrections_of_each_class_teach_and_say_nothing_of_later_classes(monkeypatch):
    monkeypatch.setattr(corrections, "ENOUGH", 1)
    out = registered("in", "cat", "dog")
    for name, labels in (("2", TWO & 2), ("1", TWO & 1), ("0", TWO & 1)):
        out.accept(name, labels)
    out.classes.rename(1, "kitten")
    segmenter = ByColour("bird", "cat")
    assert corrections.teach_corrections(segmenter, out) == ["2", "0"]
    assert segmenter.taught["2"] == ((TWO & 2).tobytes(), ["cat", "dog"])


def test_half_written_files_are_cleared_also_from_a_new_sub_folder():
    run("cat")
    Path("out/coco/images").mkdir(parents=True)
    Path("out/coco/images/.0.png.0123abcd.partial").touch()
    run("cat", formats="coco")
    assert not list(Path("out").rglob("*.partial"))


def test_an_edited_export_is_kept_and_reported():
    run("cat", formats="yolo")
    Path("out/yolo/data.yaml").write_text("mine")
    assert [Path(path).name for path in run("cat dog").kept] == ["data.yaml"]
    assert Path("out/yolo/data.yaml").read_text() == "mine"


def test_classes_are_added_renamed_and_removed_and_keep_their_numbers():
    run("cat dog", formats="coco")
    out = OutputFolder(Path("out"))
    out.accept("0", TWO)
    assert (out.classes.add("CAT"), out.classes.add(" red  fox")) == (1, 3)
    out.classes.rename(2, "puppy")
    for name in ("Cat", "", "background"):
        with pytest.raises(FssError):
            out.classes.rename(2, name)
    out.remove_class(1)
    publish(out)
    assert (dict(out.classes), out.classes.add("new")) == ({2: "puppy", 3: "red fox"}, 4)
    assert {name for mask in coco_masks().values() for name in mask.ravel()} == {"", "puppy"}
    assert (out.entries["0"].state, out.entries["1"].scores) == ("corrected", [0.6])
    assert out.classes.numbering(["dog", "cat"])[:3].tolist() == [0, 2, 1]


def test_classes_txt_may_rename_and_add_but_not_reorder():
    run("cat dog", formats="coco")
    Path("out/classes.txt").write_text("_background_\nkitten\ndog\nfox\n")
    paint("out/0.png", 3)
    assert run("cat dog").classes == ["kitten", "dog", "fox"]
    assert set(coco_masks()["0"].ravel()) == {"", "kitten", "dog", "fox"}
    Path("out/classes.txt").write_text("_background_\ndog\nkitten\nfox\n")
    with pytest.raises(Conflict, match="no longer numbers"):
        run("cat dog")
    Path("out/classes.txt").unlink()
    run("cat dog")
    assert class_list() == ["kitten", "dog", "fox"]


def test_earlier_outputs_are_no_inputs():
    run("cat", formats=ALL, out="in/first")
    assert run("cat", out="in/second").images == 3
    assert run("cat", "in/first/coco/images", out="third").images == 3
    with pytest.raises(FssError, match="no image to label"):
        run("cat", "in/first", out="fourth")


def test_known_images_are_not_opened_and_torch_is_not_imported(monkeypatch):
    run("cat")
    monkeypatch.setattr(
        Path, "open", lambda path, *words, real=Path.open: real(path, *words) if path.suffix != ".png" else 1 / 0
    )
    monkeypatch.setattr(Image, "open", None)
    assert registered().refresh() == []
    code = "import sys, fsscli.labelling.publish, fsscli.labelling.queries; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_two_writers_lose_nothing(monkeypatch):
    monkeypatch.setattr(journal, "SPARE_LINES", -90)  # so that it is also written anew under them
    page, other = registered(batch("many", *range(12)), "cat", "dog"), OutputFolder(Path("out"))
    names = list(page.entries)
    with ThreadPoolExecutor(2) as pool:
        accepting = pool.submit(lambda: [page.accept(name, TWO) for name in names[::2]])
        pool.submit(lambda: [other.save_prediction(name, TWO // 2, "key", 0.5) for name in names * 2]).result()
        accepting.result()
    for out in (page, other, OutputFolder(Path("out"))):
        assert out.refresh() == []
        assert [out.entries[name].state for name in names] == ["corrected", "predicted"] * 6
        assert all(np.array_equal(out.read_mask(name), TWO) for name in names[::2])
    seen = page.entries[names[1]].mask
    other.accept(names[1], TWO)
    with pytest.raises(Conflict, match="corrected elsewhere"):
        page.accept(names[1], TWO * 0, replaces=seen)


@pytest.mark.parametrize("is_in_place", [False, True])
def test_after_a_crash_a_mask_and_its_record_agree(monkeypatch, is_in_place):
    run("cat dog", formats="coco")
    before, rename = mask_of("0"), Path.replace

    def crash(path, target):
        if is_in_place:
            rename(path, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", crash)
    with pytest.raises(KeyboardInterrupt):
        OutputFolder(Path("out")).accept("0", TWO)
    monkeypatch.setattr(Path, "replace", rename)
    with Path("out", journal.JOURNAL).open("a") as file:
        file.write('{"file": "a.p')
    assert not Path("out", record.COCO_FILE).exists()
    assert len(run("cat dog").corrected) == is_in_place
    assert np.array_equal(coco_masks()["0"], named(TWO, ["cat", "dog"]) if is_in_place else before)


@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_of_steps_loses_a_correction_or_parts_an_export_from_its_mask(seed):
    chance, classes, folders, formats = random.Random(seed), ["cat"], ["in"], set()
    truths, pending = {}, set()  # what the user made of each corrected image, and the edits that no run has seen
    run("cat")
    for step in range(14):
        name = chance.choice(sorted({path.stem for path in Path("out").glob("*.png")} - pending) or [None])
        action = chance.choice(["predict", "paint", "paint", "draw", "accept", "class", "batch", "export"])
        x, y, label = chance.randrange(50), chance.randrange(36), chance.randrange(len(class_list())) + 1
        document = Path(f"out/labelme/{name}.json")
        if name and action in ("paint", "accept"):
            labels = OutputFolder(Path("out")).read_mask(name).copy()
            labels[y : y + 11, x : x + 13] = label
            truths[name] = named(labels, class_list())
            if action == "accept":
                OutputFolder(Path("out")).accept(name, labels)
            else:
                SAVED_AS[chance.choice(list(SAVED_AS)[:7])](stored(labels)).save(f"out/{name}.png")
                pending.add(name)
            continue
        if action == "draw" and document.exists():
            box = {"label": class_list()[label - 1], "points": [[x, y], [x + 9, y], [x + 9, y + 9], [x, y + 9]]}
            edit_json(document, lambda content, box=box: content.update(shapes=[*content["shapes"][1:], box]))
            truths[name] = labelme_mask(document)
            pending.add(name)
            continue
        if action == "class":
            classes = chance.sample(list(COLOURS), chance.randint(1, 3))
        elif action == "batch":
            folders.append(batch(f"batch{step}", 10 + step))
        elif action in ("export", "draw"):
            formats |= {"labelme", chance.choice(["coco", "yolo"])}
        numbered = class_list()
        done = run(" ".join(classes), folders[-1] if action == "batch" else chance.choice(folders), " ".join(formats))
        pending.clear()
        masks = {path.stem: mask_of(path.stem) for path in Path("out").glob("*.png")}
        assert (class_list()[: len(numbered)], done.corrected, done.kept) == (numbered, sorted(truths), [])
        assert len(masks) == len(folders) + 2 == Path("out/review/index.html").read_text().count("<figure>")
        assert all(np.array_equal(masks[name], truth) for name, truth in truths.items())
        assert all(int(row["pixels"]) == (masks[row["image"]] == row["class"]).sum() for row in areas())
        readers = {
            "coco": coco_masks,
            "yolo": yolo_masks,
            "labelme": lambda: {path.stem: labelme_mask(path) for path in Path("out/labelme").glob("*.json")},
        }
        for exported in (readers[kind]() for kind in formats):
            assert exported.keys() == masks.keys()
            assert all(np.array_equal(exported[name], mask) for name, mask in masks.items())
