"""What other tools get from an output folder, and fss score."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml
from conftest import save_mask
from folders import SHAPE, areas, batch, coco_masks, labelme_mask, mask_of, paint, run, scene, yolo_masks
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ExifTags, Image, ImageDraw
from pycocotools import mask as rle
from scipy import ndimage

from fsscli.formats.regions import regions
from fsscli.labelling.outputs import OutputFolder
from fsscli.labelling.pictures import TINTS
from fsscli.labelling.publish import publish

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")


def drawn(labels):
    """The regions' polygons as pycocotools fills them, and as LabelMe does."""
    filled, canvas = np.zeros_like(labels), Image.new("L", labels.shape[::-1])
    for region in regions(labels):
        filled += region.label * rle.decode(rle.frPyObjects([region.polygon().ravel().tolist()], *labels.shape))[..., 0]
        ImageDraw.Draw(canvas).polygon(region.edge_pixels().ravel().tolist(), region.label, region.label)
    return filled, np.asarray(canvas)


@given(arrays(np.uint8, st.tuples(st.integers(1, 8), st.integers(1, 8)), elements=st.sampled_from([0, 1, 2, 255])))
def test_regions_are_the_connected_areas_of_each_class_in_order(labels):
    expected = []
    for label in (1, 2):
        numbers = ndimage.label(labels == label, np.ones((3, 3)))[0]
        windows = enumerate(ndimage.find_objects(numbers), 1)
        expected += [(label, window, (numbers[window] == number).tolist()) for number, window in windows]
    assert [(region.label, region.window, region.inside.tolist()) for region in regions(labels)] == expected


@given(arrays(bool, (9, 11)))
def test_polygons_keep_single_pixels_thin_lines_and_holes_exactly(mask):
    labels = mask.view(np.uint8)
    assert len(list(regions(labels))) == ndimage.label(mask, np.ones((3, 3)))[1]
    assert all(np.array_equal(found, labels) for found in drawn(labels))


@pytest.mark.parametrize(("seed", "blur", "level"), [(0, 0, 0.3), (1, 0, 0.7), (2, 2, 0.48), (3, 12, 0.5)])
def test_polygons_of_blobs_with_many_holes_keep_their_area(seed, blur, level):
    labels = (ndimage.gaussian_filter(np.random.RandomState(seed).rand(120, 160), blur) > level).view(np.uint8)
    assert all((found != labels).sum() <= 0.02 * labels.sum() for found in drawn(labels))


def instances():
    return json.loads(Path("out/coco/annotations/instances_default.json").read_text())["annotations"]


def test_coco_has_polygons_or_rle_and_each_object_keeps_its_score():
    run("cat dog", batch("in", 0, 1))
    paint("out/1.png", 1)
    publish(OutputFolder(Path("out")), ["coco", "labelme"])
    assert [(a["image_id"], a["score"], a["area"]) for a in instances()] == [
        *[(1, 0.9, 280), (1, 0.6, 280)],
        *[(2, 1, 280), (2, 1, 96), (2, 1, 280)],
    ]
    assert [shape["score"] for shape in json.loads(Path("out/labelme/0.json").read_text())["shapes"]] == [0.9, 0.6]
    assert all(isinstance(a["segmentation"], list) and a["iscrowd"] == 0 for a in instances())
    polygons = coco_masks()
    run("cat dog", formats="coco-rle")
    run("cat dog")
    assert all(isinstance(a["segmentation"], dict) for a in instances())
    assert all(np.array_equal(mask, polygons[name]) for name, mask in coco_masks().items())
    assert list(areas()[2].values()) == ["1", "corrected", "1.0", "cat", "376", "12.24", "2"]


def test_names_stay_text_in_the_table_and_on_the_page():
    run("=1+1 <script>", batch("in", 0))
    assert [row["class"] for row in areas()] == ["'=1+1", "<script>"]
    assert Path("out/review/index.html").read_text().count("<script>") == 1


def sides(out="out"):
    return {path.stem: path.parent.name for path in Path(out).glob("yolo/images/*/*")}


def test_yolo_is_split_by_seed_and_no_image_changes_sides():
    run("cat", batch("in", *range(10)), "yolo")
    first = sides()
    assert list(first.values()).count("val") == 2
    run("cat", formats="yolo", out="again")
    assert sides("again") == first
    batch("more", *range(10, 15))
    held_out = next(name for name, side in first.items() if side == "val")
    shutil.copy(f"in/{held_out}.png", "more/twin.png")
    run("cat", "more")
    assert first.items() < sides().items()
    assert (sides()["twin"], list(sides().values()).count("val")) == ("val", 3)
    run("cat", seed=1)
    assert not first.items() < sides().items()
    assert len(list(Path("out/yolo/images").glob("*/*"))) == len(list(Path("out/yolo/labels").glob("*/*"))) == 16


def test_ultralytics_finds_the_labels_of_every_image():
    batch("in/images", 0)
    for seed, suffix in enumerate(("gif", "ppm", "jfif", "tif"), 1):
        scene(seed).save(f"in/{seed}.{suffix}")
    run("cat", formats="yolo")
    config = yaml.safe_load(Path("out/yolo/data.yaml").read_text())
    copies = [path for split in ("train", "val") for path in Path("out/yolo", config[split]).rglob("*.*")]
    assert sorted(path.suffix for path in copies) == [".jpg", ".png", ".png", ".png", ".png"]
    for path in copies:  # it swaps the last folder called images
        assert Path("/labels/".join(path.as_posix().rsplit("/images/", 1))).with_suffix(".txt").read_text()[0] == "0"


@pytest.mark.filterwarnings("ignore:OpenCV", "ignore:.*Loading COCO")
def test_supervision_imports_the_areas_of_the_masks():
    import supervision

    Path("in").mkdir()
    for seed in range(3):
        scene(seed).resize((640, 480), Image.Resampling.NEAREST).save(f"in/{seed}.png")
    run("cat dog", formats="coco yolo")
    load = supervision.DetectionDataset
    coco = load.from_coco("out/coco/images", "out/coco/annotations/instances_default.json", force_masks=True)
    yolo = load.from_yolo("out/yolo/images/train", "out/yolo/labels/train", "out/yolo/data.yaml", force_masks=True)
    assert (len(coco), len(yolo)) == (3, 2)
    for dataset in (coco, yolo):
        for path, found in dataset.annotations.items():
            assert len(found) == 2
            for inside, index in zip(found.mask, found.class_id, strict=True):
                true = mask_of(Path(path).stem) == dataset.classes[index]
                assert (inside & true).sum() / (inside | true).sum() > 0.97


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_copies_are_upright_and_do_not_tell_where_they_were_taken(suffix, orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    tags[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "secret place"}
    Path("in").mkdir()
    stored = scene(0).rotate({1: 0, 3: 180, 6: 90}[orientation], expand=True)
    stored.save(f"in/a.{suffix}", exif=tags, quality=95, xmp=b"secret place", progressive=True)
    with Path(f"in/a.{suffix}").open("ab") as file:
        file.write(b"secret place, in a video that follows")
    run("cat", formats="coco yolo")
    for path in (*Path("out/coco/images").iterdir(), *Path("out/yolo/images/train").iterdir()):
        assert not Image.open(path).getexif()
        assert np.abs(np.asarray(Image.open(path), int) - scene(0)).mean() < 6
        if (suffix, orientation) == ("jpg", 1):
            assert np.array_equal(Image.open(path), Image.open("in/a.jpg"))
    assert not any(b"secret" in path.read_bytes() for path in Path("out").rglob("*.*") if path.is_file())


def test_a_geotiffs_mask_keeps_its_place_on_the_map():
    place = {
        33550: ("d", 3, (10.0, 10.0, 0.0)),
        33922: ("d", 6, (0.0, 0.0, 0.0, 500000.0, 4e6, 0.0)),
        34735: ("H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
        34737: ("s", 0, "UTM 33N|"),
    }
    tags = [(code, *tag, True) for code, tag in place.items()]
    tifffile.imwrite(Path(batch("in", 1), "map.tif"), np.asarray(scene(0)), extratags=tags, byteorder=">")
    run("cat")
    paint("out/map.png", 1)
    run("cat")
    assert [path.name for path in Path("out/geotiff").iterdir()] == ["map.tif"]
    with tifffile.TiffFile("out/geotiff/map.tif") as file:
        assert {code: file.pages[0].tags[code].value for code in place} == {c: tag[2] for c, tag in place.items()}
        assert np.array_equal(file.asarray(), Image.open("out/map.png"))


def test_each_page_of_a_stack_has_its_mask_also_when_the_stack_grows():
    def stack(count):
        tifffile.imwrite("in/stack.tif", np.stack([scene(seed) for seed in range(count)]), photometric="rgb")

    batch("in")
    stack(2)
    assert run("cat", formats="coco yolo labelme").images == 2
    stack(3)
    run("cat", batch("more", 9))
    run("cat")
    for page in range(3):
        name, cat = f"stack-page{page + 1:04}", np.asarray(scene(page))[..., 1] == 30
        cat &= np.asarray(scene(page))[..., 0] == 220
        for mask in (mask_of(name), coco_masks()[name], yolo_masks()[name], labelme_mask(f"out/labelme/{name}.json")):
            assert np.array_equal(mask == "cat", cat)
    assert run("cat").images == 0


def test_files_that_look_like_images_are_labelled_or_listed():
    batch("in")
    scene(0).save("in/a.jp2")
    scene(1).save("in/b.mpo")
    for name in ("c.dcm", "d.nii.gz", "e.czi", "notes.txt"):
        Path("in", name).write_text("x")
    done = run("cat", formats="coco")
    assert [Path(item["path"]).name for item in done.skipped] == ["c.dcm", "d.nii.gz", "e.czi"]
    assert set(coco_masks()) == {"a", "b"}


def test_the_review_pictures_outline_the_objects():
    run("dog", batch("in", 0))
    inside, picture = mask_of("0") == "dog", np.asarray(Image.open("out/review/large/0.jpg"), int)
    rim = inside & ~ndimage.binary_erosion(inside)
    assert np.abs(picture[rim] - TINTS[1]).mean() < 25
    assert picture[ndimage.binary_erosion(inside, iterations=3), 1].mean() > 120


@pytest.fixture
def truth():
    """Dog comes first here. The truth of image 0 lacks half of its cat, and that of 1 ignores its dog."""
    run("cat dog", batch("truth/images", 0, 1), "coco yolo labelme")
    Path("truth/masks").mkdir()
    Path("truth/classes.txt").write_text("Dog\nbird\ncat\n")
    for name, numbers in (("0", [0, 3, 1]), ("1", [0, 3, 255])):
        labels = np.uint8(numbers)[Image.open(f"out/{name}.png")]
        if name == "0":
            labels.ravel()[np.flatnonzero(labels == 3)[:140]] = 0
        save_mask(labels, f"truth/masks/{name}.png")
    return {"Dog": 100, "cat": 100 * 420 / 560}


def bare_masks(numbers, classes=None, name="{}.png"):
    Path("bare").mkdir()
    for image in "01":
        Image.fromarray(np.uint8(numbers)[Image.open(f"out/{image}.png")]).save(Path("bare", name.format(image)))
    if classes:
        Path("bare/classes.txt").write_text(classes)
    return "bare"


@pytest.mark.parametrize(
    "masks",
    [
        lambda: "out",
        lambda: "out/coco",
        lambda: "out/yolo",
        lambda: "out/labelme",
        lambda: bare_masks([0, 2, 1], "background\ndog\nCAT"),
        lambda: bare_masks([0, 3, 1], name="{}_pred.png"),
    ],
)
def test_score_pools_pixels_matches_classes_by_name_and_leaves_out_255(fss, truth, masks):
    found = fss("score", masks(), "--truth", "truth", "--json", tiny=False).json
    assert (found["per_class"], found["miou"], found["images"]) == (truth, 87.5, 2)


def test_score_says_what_it_left_out_or_cannot_compare(fss, truth):
    def score(masks):
        return fss("score", masks, "--truth", "truth", tiny=False)

    assert "show one class" in score(bare_masks([0, 255, 0])).error
    Path("bare/classes.txt").write_text("cat")
    Path("bare/1.png").rename("bare/9.png")
    text = score("bare").out
    assert all(words in text for words in ("50.0", "lack the class: Dog", "1 masks have no", "1 images of the truth"))
    Image.new("L", (5, 5)).save("bare/1.png")
    assert "1.png is 5 x 5" in score("bare").error
    Path("bare/classes.txt").write_text("fox")
    assert "matched by name" in score("bare").error
    assert "not a folder" in score("gone").error


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
def test_the_review_page_filters_and_enlarges():
    from playwright.sync_api import sync_playwright

    run("cat", batch("in", 0, 1))
    paint("out/1.png", 1)
    batch("more/a #1?", 2)
    run("dog", "more")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(Path("out/review/index.html").resolve().as_uri())
        page.select_option("#state", "corrected")
        assert page.locator("figcaption a:visible").all_inner_texts() == ["1"]
        page.select_option("#state", "")
        page.select_option("#label", label="dog")
        assert page.locator("figcaption a:visible").all_inner_texts() == ["a #1?/2"]
        page.click("#images a.picture:visible")
        page.wait_for_function(f"document.querySelector('dialog[open] img').naturalWidth == {SHAPE[1]}")
