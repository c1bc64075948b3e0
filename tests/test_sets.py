"""Labelled sets as people keep them, and the examples that are taken from them."""

import hashlib
import json

import numpy as np
import pytest
import tifffile
from conftest import read_set
from PIL import Image
from test_formats import write
from test_pictures import Notes, grid_of_ids

from fsscli.data import examples
from fsscli.data.examples import read_examples
from fsscli.errors import FssError
from fsscli.formats.classes import ClassList
from fsscli.formats.detect import find_reader
from fsscli.formats.images import Page, read_image
from fsscli.store import index

LABELS = np.zeros((40, 60), np.uint8)
LABELS[5:15, 5:15], LABELS[20:30, 30:50] = 1, 2
CAT = (LABELS == 1).astype(np.uint8)
BOTH = {"cat": 100, "dog": 200}


def photo(path):
    shade = hashlib.sha256(path.name.encode()).digest()
    write(path, Image.new("RGB", (60, 40), tuple(shade[:3])))


def lay_out(root, masks, listed=None, list_name="classes.txt"):
    for number, mask in enumerate(masks):
        photo(root / f"images/{number}.jpg")
        write(root / f"masks/{number}.png", Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask)
    if listed:
        write(root / list_name, listed)
    return root


def take(root, classes=(), shots=10, value=None, notes=None):
    return read_examples(root, classes, shots, notes or Notes(), value)


def areas(root, **options):
    found = take(root, **options)
    counts = sum(np.bincount(image.labels.ravel(), minlength=256) for image in found.images)
    return {name: counts[label] for label, name in enumerate(found.classes, 1)}


@pytest.mark.parametrize(
    "listed",
    [
        *(f"{first}\ncat\ndog" for first in ("bg", "Void", "unlabeled", "__background__", "Hintergrund", "Classes:")),
        "__ignore__\n_background_\ncat\ndog",
        "name\nbackground\ncat\ndog\n",
        "0 background\n1 cat\n2 dog",
        "2: dog\n1: cat",
        "1. cat\n2. dog",
        "cat=1\ndog=2\nvoid=255",
        "id name\n1\tcat\n2\tdog",
        "- cat\n- dog",
        '"cat",\n"dog"',
        "Pixel Value, Class\n0, background\n1, cat\n2, dog",
        'sep=;\nMy classes;;\nName;Notes;ID\ncat;"a; b";1.0\ndog;;2\n;;',
    ],
)
def test_no_class_list_shifts_the_labels(tmp_path, listed):
    assert areas(lay_out(tmp_path, [LABELS], listed)) == BOTH


@pytest.mark.parametrize("names", [["10 cent", "2 euro"], ["type 1", "type 2"], ["crack", "void"], ["label", "a, b"]])
def test_names_that_look_like_something_else_stay_names(tmp_path, names):
    assert areas(lay_out(tmp_path, [LABELS], "\n".join(names))) == dict(zip(names, (100, 200), strict=True))


@pytest.mark.parametrize(
    ("values", "listed", "words", "mended"),
    [
        ([0, 1, 2], "cat\ndog\nbackground", "cat may be 0 or 1", "background\ncat\ndog"),
        ([0, 128, 255], "cat\ndog", r"values \[128\].*as in 128: cat", "128: cat\n255: dog"),
        ([0, 1000, 7100], "cat\ndog", r"values \[1000, 7100\]", "1000 cat\n7100 dog\n0 background"),
        ([0, 1, 2], "1: cat\ndog", 'but not "dog"', "1: cat\n2: dog"),
        ([0, 1, 2], "1: cat\n1: dog", "same number", "cat\ndog"),
        ([0, 1, 2], None, r"2 classes \(1, 2\).*classes\.txt", "cat\ndog"),
    ],
)
def test_an_unclear_list_is_refused_and_its_remedy_works(tmp_path, values, listed, words, mended):
    lay_out(tmp_path, [np.uint16(values)[LABELS]], listed)
    with pytest.raises(FssError, match=words):
        take(tmp_path)
    write(tmp_path / "classes.txt", mended)
    assert areas(tmp_path) == BOTH


def test_a_background_that_is_last_in_the_masks_too(tmp_path):
    assert areas(lay_out(tmp_path, [np.uint8([2, 0, 1])[LABELS]], "cat\ndog\nbackground")) == BOTH


def test_a_list_that_may_count_from_0_is_remarked_on(tmp_path):
    notes = Notes()
    take(lay_out(tmp_path, [LABELS], "soil\ncat\ndog"), notes=notes)
    assert "If soil is 0" in notes.text


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:250, 0, 0::\ndog:9,9,200::"),
        ("labelmap.txt", "dog:9,9,200::\nbackground:0,0,0::\ncat:250,0,0::"),
        ("class_dict.csv", "name,r,g,b\ndog,9,9,200\ncat,250,0,0\nVoid,0,0,0"),
        ("label_colors.txt", "250 0 0\tcat\n9 9 200\tdog"),
        ("classes.txt", "cat #FA0000\ndog #0909c8"),
    ],
)
def test_colours_are_matched_in_rgb_and_in_any_palette(tmp_path, name, listed):
    palette = Image.fromarray(np.uint8([2, 0, 1])[LABELS])
    palette.putpalette([250, 0, 0, 9, 9, 200, 0, 0, 0])
    assert areas(lay_out(tmp_path, [palette, palette.convert("RGB")], listed, name)) == {"cat": 200, "dog": 400}


def test_a_line_that_is_no_colour_is_named(tmp_path):
    write(tmp_path / "labelmap.txt", "cat:250,0,0::\ndog:9,n/a,200::")
    with pytest.raises(FssError, match="dog:9,n/a"):
        ClassList.read(tmp_path / "labelmap.txt")


def test_instance_ids_in_a_set_have_two_remedies(tmp_path):
    ids = grid_of_ids(300, 3)
    write(tmp_path / "a.png", Image.new("L", ids.shape))
    write(tmp_path / "a_masks.png", Image.fromarray(ids))
    write(tmp_path / "classes.txt", "cell")
    with pytest.raises(FssError, match=r"--mask-value all.*all: NAME"):
        take(tmp_path)
    assert areas(tmp_path, value="all") == {"cell": 2700}
    write(tmp_path / "classes.txt", "all: cell")
    assert read_set(tmp_path).areas[0, 1] == 2700


def test_masks_with_a_number_each_are_not_merged(tmp_path):
    with pytest.raises(FssError, match=r"0\.png marks 1 and .*1\.png marks 2"):
        take(lay_out(tmp_path, [CAT, CAT * 2]))
    assert areas(tmp_path, value="all") == {"object": 200}
    assert areas(tmp_path, value=2) == {"object": 100}


def test_a_sets_masks_tell_what_255_is_in_each(tmp_path):
    outlined = np.uint8([0, 1, 255])[LABELS]
    assert areas(lay_out(tmp_path / "a", [outlined, outlined, CAT * 255], "cat")) == {"cat": 200}
    assert areas(lay_out(tmp_path / "b", [CAT * 255, CAT * 255, CAT], "0 background\n1 cat")) == {"cat": 300}
    with pytest.raises(FssError, match="as in 255: cat"):
        take(lay_out(tmp_path / "c", [CAT * 255], "cat\ndog"))


def test_a_sets_masks_tell_whether_they_are_black_on_white(tmp_path):
    paper, notes = 255 - CAT * 255, Notes()
    assert areas(lay_out(tmp_path / "a", [paper, paper, paper | 255]), notes=notes) == {"object": 200}
    assert "black on white" in notes.text
    assert areas(lay_out(tmp_path / "a", [paper] * 3, "255: sea")) == {"sea": 6900}
    assert areas(lay_out(tmp_path / "b", [paper, CAT * 255])) == {"object": 2400}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        *(("images/a{}.jpg", f"masks/a{{}}{end}.png") for end in ("_masks", "_L", "_segmentation", "-Labels", ".jpg")),
        ("images/img_{}.jpg", "masks/mask_{}.png"),
        ("images/eye{}_L.jpg", "masks/eye{}_L_mask.png"),
        ("leftImg8bit/train/x_{}_leftImg8bit.png", "gtFine/train/x_{}_gtFine_labelIds.png"),
        ("images/{}.jpg", "gt/{}.png"),
        ("image/{}.jpg", "Ground Truth/{}.png"),
        ("img_dir/train/{}.jpg", "ann_dir/train/{}.png"),
        ("train_images/{}.jpg", "train_masks/{}.png"),
        ("img_{}.tif", "img_{}_masks.tif"),
        ("image{}.png", "label{}.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("images/scene{}/a.jpg", "masks/scene{}/a.png"),
        ("Tile {}/images/a.jpg", "Tile {}/masks/a.png"),
        ("patient_00{}/image.png", "patient_00{}/mask.png"),
    ],
)
def test_masks_find_their_images_and_scenes_are_no_classes(tmp_path, image, mask):
    for number in (1, 2):
        write(tmp_path / image.format(number), Image.new("L", (60, 40), 100 * number))
        write(tmp_path / mask.format(number), Image.fromarray((number == LABELS).astype(np.uint8) * 255))
    found = take(tmp_path)
    assert found.classes == ["object"]
    assert [(read_image(each.path).getpixel((0, 0))[0], each.labels.sum()) for each in found.images] == [
        (100, 100),
        (200, 200),
    ]
    assert set(found.files) == {tmp_path / mask.format(number) for number in (1, 2)}


def test_a_list_tells_scenes_from_classes(tmp_path):
    for town in ("bath", "york"):
        photo(tmp_path / f"images/{town}/a.jpg")
        write(tmp_path / f"masks/{town}/a.png", Image.fromarray(CAT))
    notes = Notes()
    assert areas(tmp_path, notes=notes) == {"bath": 100, "york": 100}
    assert "taken as classes" in notes.text
    write(tmp_path / "classes.txt", "cat")
    assert areas(tmp_path) == {"cat": 200}


def test_class_folders_must_be_in_the_list(tmp_path):
    photo(tmp_path / "images/a.jpg")
    for label, name in enumerate(("Hot_Dogs", "cats"), 1):
        write(tmp_path / f"masks/{name}/a.png", Image.fromarray(label == LABELS))
    write(tmp_path / "classes.txt", "hot dog\ncat")
    with pytest.raises(FssError, match="folders Hot_Dogs, cats"):
        take(tmp_path)
    write(tmp_path / "classes.txt", "hot dogs\ncats")
    assert areas(tmp_path, classes=["CATS", "hot-dogs"]) == {"cats": 200, "hot dogs": 100}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("masks/b.png", None, "No mask in .* has its image's name"),
        ("notes.txt", "", "no known layout.*has its image's name"),
        ("masks/task-3-annotation-3-by-1-tag-tree-0.png", None, "Label Studio's brush.*masks/CLASS"),
        ("project.json", '[{"annotations": [{"result": [{"from_name": "a"}]}]}]', "Label Studio's JSON.*COCO"),
        ("annotations.xml", "<annotations><version>1.1", "CVAT's XML.*COCO 1.0"),
        ("via.json", '{"a": {"regions": [{"shape_attributes": {}}]}}', "VGG Image Annotator.*COCO"),
        ("a_seg.npy", "", "Cellpose.*PNG"),
    ],
)
def test_what_is_not_read_says_what_to_do(tmp_path, name, content, words):
    photo(tmp_path / "images/a.jpg")
    write(tmp_path / name, Image.fromarray(CAT) if content is None else content)
    with pytest.raises(FssError, match=words):
        take(tmp_path)


def test_each_page_of_a_stack_has_its_mask(tmp_path):
    stack = np.random.RandomState(0).randint(0, 4000, (2, 40, 60)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack)
    tifffile.imwrite(tmp_path / "a_masks.tif", np.stack([LABELS == 1, LABELS == 2]).astype(np.uint8))
    found = take(tmp_path).images
    assert [(each.path, each.labels.sum()) for each in found] == [
        (Page(tmp_path / "a.tif", n), 100 + 100 * n) for n in (0, 1)
    ]
    dataset = read_set(tmp_path)
    assert read_image(dataset.image_path(1)) == read_image(stack[1])
    assert dataset.samples[0].digest != dataset.samples[1].digest
    tifffile.imwrite(tmp_path / "a_masks.tif", CAT)
    with pytest.raises(FssError, match="Give each page its mask"):
        take(tmp_path)


def square(left, top, width, height):
    return [left, top, left + width, top, left + width, top + height, left, top + height]


def coco(root, ids=(1,), change=None, name="annotations.json"):
    content = {
        "categories": [
            {"id": 0, "name": "pets", "supercategory": "none"},
            *({"id": number, "name": name, "supercategory": "pets"} for number, name in enumerate(BOTH, 1)),
        ],
        "images": [{"id": each, "file_name": f"{n}.jpg", "width": 60, "height": 40} for n, each in enumerate(ids)],
        "annotations": [
            {"image_id": 1.0, "category_id": "1", "segmentation": [square(5, 5, 10, 10)]},
            {"image_id": "1", "category_id": 2, "segmentation": [square(30, 20, 20, 10)], **(change or {})},
        ],
    }
    for image in content["images"]:
        photo(root / image["file_name"])
    write(root / name, json.dumps(content))
    return root


def labelme(root, name="a", image="a.jpg", dog="polygon"):
    photo(root / f"{name}.jpg")
    corners = {"polygon": [[30, 20], [49, 20], [49, 29], [30, 29]], "rectangle": [[49, 29], [30, 20]]}[dog]
    shapes = [
        {"label": "cat", "points": [[5, 5], [14, 5], [14, 14], [5, 14]]},
        {"label": "dog", "points": corners, "shape_type": dog},
    ]
    write(root / f"{name}.json", json.dumps({"shapes": shapes, "imagePath": image}))
    return root


def yolo(root, dog=f"{2 / 3} .625 {1 / 3} .25", place="a", config=""):
    photo(root / f"images/{place}.jpg")
    cat = " ".join(map(str, (np.reshape(square(5, 5, 10, 10), (4, 2)) / (60, 40)).ravel()))
    write(root / f"labels/{place}.txt", f"0 {cat}\n1 {dog}")
    write(root / "data.yaml", f"{config}names: [cat, dog]")
    return root


def test_ids_match_however_they_are_written_and_a_parent_is_no_class(tmp_path):
    assert areas(coco(tmp_path)) == BOTH
    assert areas(coco(tmp_path, change={"category_id": 0})) == {"pets": 200, "cat": 100, "dog": 0}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda root: coco(root, ids=(1, 1.0)), r"id 1\.0 to two images, 0\.jpg and 1\.jpg"),
        (lambda root: coco(root, change={"segmentation": [], "keypoints": [1, 1, 2]}), "key points"),
        (lambda root: labelme(labelme(root), "b"), r"b\.json lies beside b\.jpg, but its imagePath is a\.jpg"),
        (lambda root: labelme(labelme(root), "old/a", "../a.jpg"), r"both label a\.jpg"),
        (lambda root: yolo(root, config="kpt_shape: [3, 2]\n"), "key points"),
        (lambda root: yolo(root, ".5 .5 .4 .4 .4 .4 2 .6 .6 1"), r"line 2: .*key points"),
    ],
)
def test_annotations_that_would_be_misread_are_refused(tmp_path, make, words):
    with pytest.raises(FssError, match=words):
        take(make(tmp_path))


@pytest.mark.parametrize("name", ["狗", "猫"])
def test_another_encoding_is_refused(tmp_path, name):
    path = labelme(tmp_path) / "a.json"
    text = path.read_text("utf-8-sig").replace("dog", name)
    path.write_text(text, "gbk")
    with pytest.raises(FssError, match="as UTF-8"):
        take(tmp_path)
    path.write_text(text, "utf-8")
    assert areas(tmp_path) == {"cat": 100, name: 200}


@pytest.mark.parametrize(
    "make",
    [
        lambda root: coco(root, change={"segmentation": [], "bbox": [30, 20, 20, 10]}),
        lambda root: labelme(root, dog="rectangle"),
        yolo,
    ],
)
def test_boxes_are_kept_apart_for_examples_and_filled_for_training(tmp_path, make):
    (image,) = take(make(tmp_path), classes=["dog", "cat"]).images
    assert np.array_equal(image.labels, CAT * 2)
    assert image.boxes == [(1, pytest.approx((30, 20, 50, 30)))]
    assert take(tmp_path, classes=["cat"]).images[0].boxes == []
    assert np.array_equal(read_set(tmp_path).labels(0), LABELS)


def roboflow(root, split):
    photo(root / split / f"{split}_jpg.rf.0f3c.jpg")
    write(root / split / f"{split}_jpg.rf.0f3c_mask.png", Image.fromarray(LABELS))
    write(root / split / "_classes.csv", "Pixel Value, Class\n0, background\n1, cat\n2, dog")


def listed_split(root, split):
    photo(root / f"images/{split}.jpg")
    write(root / f"masks/{split}.png", Image.fromarray(LABELS))
    write(root / "classes.txt", "cat\ndog")
    write(root / f"{split}.txt", f"images/{split}.jpg")


@pytest.mark.parametrize(
    "make",
    [
        roboflow,
        listed_split,
        lambda root, split: coco(root / split),
        lambda root, split: labelme(root / f"{split}2024"),
        lambda root, split: yolo(root, place=f"{split}/a"),
        lambda root, split: yolo(root, place=f"{split[0]}{len(split)}/a", config="val: images/v5\ntest: [images/t4]\n"),
    ],
)
def test_examples_never_come_from_val_or_test_unless_there_is_nothing_else(tmp_path, make):
    notes = Notes()
    for split in ("valid", "test"):
        make(tmp_path, split)
    held_out = {image.path for image in take(tmp_path, notes=notes).images}
    assert (len(held_out), "only val or test" in notes.text) == (2, True)
    make(tmp_path, "train")
    (image,) = take(tmp_path).images
    assert image.path not in held_out
    assert take(tmp_path).classes == ["cat", "dog"]


def test_ignored_pixels_are_kept_and_other_classes_are_background(tmp_path):
    labels = LABELS.copy()
    labels[0] = 255
    found = take(lay_out(tmp_path, [labels, CAT], "cat\ndog"), classes=["dog"])
    assert np.array_equal(found.images[0].labels, np.where(labels == 255, 255, labels // 2))
    assert [(image.chosen_for, image.labels.any()) for image in found.images] == [([1], True), ([1], False)]


def test_a_large_set_is_read_only_as_far_as_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "READ_WHOLE", 10)
    drawn, shares = [], examples._shares
    monkeypatch.setattr(examples, "_shares", lambda item: drawn.append(item) or shares(item))
    for number in range(60):
        photo(tmp_path / f"images/{number}.jpg")
        write(tmp_path / f"masks/{'dog' if number == 7 else 'cat'}/{number}.png", Image.fromarray(CAT))
    found = take(tmp_path, shots=2)
    shown = [int(image.labels.max()) for image in found.images]
    assert (shown.count(2), shown.count(1) >= 2, len(drawn) <= 5) == (1, True, True)


def test_an_index_of_earlier_readers_is_rebuilt(tmp_path, monkeypatch):
    reader = find_reader(lay_out(tmp_path / "set", [LABELS], "bg\ncat\ndog"))
    with monkeypatch.context() as earlier:
        earlier.setattr(index, "REVISION", index.REVISION - 1)
        earlier.setattr("fsscli.formats.classes.BACKGROUNDS", set())
        assert index.open_dataset(reader, tmp_path, Notes()).classes == ["bg", "cat", "dog"]
    assert index.open_dataset(reader, tmp_path, Notes()).classes == ["cat", "dog"]


def test_only_a_stretched_image_gets_new_cached_features(tmp_path):
    lay_out(tmp_path, [CAT, CAT])
    (tmp_path / "images/1.jpg").unlink()
    write(tmp_path / "images/1.png", Image.fromarray(LABELS.astype(np.uint16) + 30000))
    dataset = read_set(tmp_path)
    plain = [hashlib.sha256(dataset.image_path(n).read_bytes()).hexdigest()[:32] for n in (0, 1)]
    assert [sample.digest in plain for sample in dataset.samples] == [True, False]


def test_the_command_takes_all_for_a_mask_and_for_a_set(tmp_path, fss, fusion_run):
    own = lay_out(tmp_path / "set", [LABELS], "cell")
    given = (["--examples", own], ["--support", own / "images/0.jpg", "--mask", own / "masks/0.png"])
    for number, options in enumerate(given):
        words = ["predict", own / "images", "--out", tmp_path / str(number), "--weights", fusion_run.folder, *options]
        assert "--mask-value all" in fss(*words, tiny=False).error
        assert fss(*words, "--mask-value", "all", tiny=False).code == 0


def test_instance_ids_in_class_folders(tmp_path):
    photo(tmp_path / "images/a.jpg")
    write(tmp_path / "masks/cat/a.png", Image.fromarray(LABELS))
    write(tmp_path / "masks/dog/a.png", Image.fromarray(LABELS * 0))
    assert areas(tmp_path, value="all") == {"cat": 300, "dog": 0}
    write(tmp_path / "classes.txt", "all: cat\nall: dog")
    assert areas(tmp_path) == {"cat": 300, "dog": 0}
