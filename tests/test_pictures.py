"""Photographs and masks as people have them."""

import numpy as np
import pytest
import tifffile
from conftest import save_mask
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

from fsscli.errors import FssError
from fsscli.formats import images
from fsscli.formats.images import image_shape, read_image, read_photo
from fsscli.formats.masks import box_edges, read_labels, read_mask
from fsscli.progress import Reporter

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)


def disc():
    image = Image.new("L", (120, 90))
    ImageDraw.Draw(image).ellipse((10, 15, 70, 80), 1)
    return np.array(image)


DISC = disc()
TWO = np.where(np.arange(120) > 90, 7, DISC * 3).astype(np.uint8)


def rgb(colour, mask=DISC):
    return Image.fromarray((mask[..., None] * colour).astype(np.uint8))


def with_alpha(image, alpha):
    image.putalpha(Image.fromarray(alpha))
    return image


def reordered():
    image = Image.fromarray(1 - DISC)
    image.putpalette([255, 255, 255, 0, 0, 0])
    return image


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tiff"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(tmp_path, orientation, turns, suffix):
    upright, exif, path = np.array(rgb([200, 200, 200])), Image.Exif(), tmp_path / f"a{suffix}"
    exif[274] = orientation
    options = {".jpg": {"quality": 95}, ".webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(np.rot90(upright, turns)).save(path, exif=exif, **options)
    for given in (path, Image.open(path)):
        photo, shape = read_photo(given)
        assert np.abs(np.asarray(photo, int) - upright).mean() < 1
        assert shape == image_shape(path) == DISC.shape
        assert (read_mask(given) == DISC).mean() > 0.999


@pytest.mark.parametrize(
    "image",
    [
        *(Image.fromarray(GREY).convert(mode) for mode in ("L", "LA", "P", "CMYK", "RGBA")),
        Image.fromarray(GREY.astype(np.uint16) * 257),
        Image.fromarray((GREY * (4095 / 255)).round().astype(np.uint16)),
        Image.fromarray(GREY.astype(np.int32) * 257),
        Image.fromarray(GREY / np.float32(255)),
    ],
    ids=lambda image: image.mode,
)
def test_other_modes_give_the_same_rgb(tmp_path, image):
    image.save(tmp_path / "a.tiff")
    assert np.array_equal(read_image(tmp_path / "a.tiff"), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    "array", [GREY, GREY[..., None], np.dstack([GREY] * 3) / 255, np.dstack([GREY] * 3).astype(int)]
)
def test_arrays_give_the_same_rgb(array):
    assert np.array_equal(read_image(array), np.dstack([GREY] * 3))


def test_what_lies_under_transparent_pixels_does_not_matter():
    first, second = (
        with_alpha(Image.fromarray(np.where(DISC, 9, under).astype(np.uint8)), DISC * 255) for under in (0, 99)
    )
    assert np.array_equal(read_image(first), read_image(second))


def test_a_large_photo_is_decoded_small_alike_in_every_format(tmp_path):
    for name in ("a.jpg", "a.png"):
        rgb([200, 100, 50]).resize((1203, 901)).save(tmp_path / name)
    (jpeg, shape), (png, other) = (read_photo(tmp_path / name, 200) for name in ("a.jpg", "a.png"))
    assert (jpeg.size, png.size, shape, other) == ((301, 226), (301, 226), (901, 1203), (901, 1203))
    assert np.abs(np.asarray(jpeg, int) - png).mean() < 1.5


def test_too_many_pixels_are_refused_before_decoding(tmp_path):
    Image.new("1", (12_000, images.MAX_PIXELS // 12_000 + 1)).save(tmp_path / "a.png")
    with pytest.raises(FssError, match="megapixels"):
        read_image(tmp_path / "a.png")


NOISE = Image.fromarray(np.random.RandomState(0).randint(0, 256, (90, 120, 3), np.uint8))
MASKS = {
    "0-1.png": Image.fromarray(DISC),
    "0-255.png": Image.fromarray(DISC * 255),
    "one-bit.png": Image.fromarray(DISC > 0),
    "16-bit.png": Image.fromarray(DISC.astype(np.uint16) * 65535),
    "16-bit-1.png": Image.fromarray(DISC.astype(np.uint16)),
    "float.tiff": Image.fromarray(DISC.astype(np.float32)),
    "palette.png": rgb([128, 0, 0]).quantize(),
    "reordered-palette.png": reordered(),
    "white.png": rgb([255, 255, 255]),
    "blue.png": rgb([0, 0, 1]),
    "opaque.png": rgb([255, 0, 0]).convert("RGBA"),
    "alpha.png": with_alpha(Image.new("RGB", (120, 90)), DISC * 255),
    "faint.png": with_alpha(rgb([255, 0, 0]), DISC * 100),
    "cut-out.png": with_alpha(NOISE.copy(), DISC * 255),
    "soft.png": Image.fromarray(DISC * 255).filter(ImageFilter.GaussianBlur(1)),
    "grey.jpg": Image.fromarray(DISC * 255),
    "red.jpg": rgb([200, 0, 0]),
    "lossy.webp": Image.fromarray(DISC * 255),
}


@pytest.mark.parametrize("name", MASKS)
def test_every_way_to_save_a_mask_gives_the_same(tmp_path, name):
    MASKS[name].save(tmp_path / name)
    wrong = (read_mask(tmp_path / name) != DISC).sum()
    assert wrong <= (60 if name.endswith(("jpg", "webp", "soft.png")) else 0)


@pytest.mark.parametrize("array", [DISC > 0, DISC.astype(np.int64), DISC.astype(float), DISC * 255.0, DISC[..., None]])
def test_arrays_serve_as_masks(array):
    assert np.array_equal(read_mask(array), DISC)


def test_255_is_ignored_in_a_label_map(tmp_path):
    labels = DISC * 15
    labels[:3] = 255
    save_mask(labels, tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png"), np.where(labels == 15, 1, labels))


def test_a_mask_of_many_classes_needs_a_choice(tmp_path):
    save_mask(TWO, tmp_path / "a.png")
    coloured = Image.fromarray(np.dstack([(TWO == 3) * 255, (TWO == 7) * 255, TWO * 0]).astype(np.uint8))
    with pytest.raises(FssError, match=r"a\.png marks 2 classes \(3, 7\)"):
        read_mask(tmp_path / "a.png")
    with pytest.raises(FssError, match="#00ff00, #ff0000"):
        read_mask(coloured)
    with pytest.raises(FssError, match="no pixel of the value 4"):
        read_mask(tmp_path / "a.png", 4)
    assert np.array_equal(read_mask(tmp_path / "a.png", "3"), DISC)
    assert np.array_equal(read_mask(coloured, "#FF0000"), DISC)
    coloured.save(tmp_path / "b.jpg")
    for read in (read_mask, read_labels):
        with pytest.raises(FssError, match=r"b\.jpg is a JPEG"):
            read(tmp_path / "b.jpg")


def test_many_small_labels_beside_255_are_not_taken_for_a_soft_edge():
    labels = np.repeat([*range(11), 255], 10).astype(np.uint8) * np.ones((40, 1), np.uint8)
    with pytest.raises(FssError, match="marks 10 classes"):
        read_mask(labels)


def test_a_photograph_is_no_mask():
    with pytest.raises(FssError, match="classes"):
        read_mask(NOISE)


@pytest.mark.parametrize(
    "box", [(0.1, 0.1, 0.6, 0.9), (50, 10, 20, 40), (10, 10, 500, 40), (1, 2, 3), (0, 0, np.nan, 9)]
)
def test_a_box_is_in_pixels_and_in_the_image(box):
    assert box_edges((-2, 10, 30, 40), (90, 120), "a.jpg") == [0, 10, 30, 40]
    with pytest.raises(FssError, match=r"no box in a\.jpg, which is 120 x 90"):
        box_edges(box, (90, 120), "a.jpg")


class Notes(Reporter):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += text


def grid_of_ids(count, radius):
    ids = np.zeros((20 * 12, 20 * 12), np.uint16)
    for number in range(count):
        top, left = (12 * place + 1 for place in divmod(number, 20))
        ids[top : top + radius, left : left + radius] = number + 1
    return ids


@pytest.mark.parametrize("strays", [[1], [1, 1, 2], [3, 7, 12]])
def test_stray_pixels_are_not_the_object(strays):
    mask = DISC * 255
    mask[85, 100 : 100 + 2 * len(strays) : 2] = strays
    assert np.array_equal(read_mask(mask), DISC)


def test_a_grey_edge_is_unknown_and_a_grey_area_is_a_class():
    edge, mask = ndimage.binary_dilation(DISC) & (DISC == 0), DISC * 255
    assert np.array_equal(read_mask(np.where(edge, 128, mask)), np.where(edge, 255, DISC))
    mask[:, 90:] = 128
    with pytest.raises(FssError, match=r"2 classes \(128, 255\).*--mask-value"):
        read_mask(mask)
    for value, wanted in ((255, mask == 255), ("128", mask == 128), ("all", mask > 0)):
        assert np.array_equal(read_mask(mask, value), wanted)


def test_a_sliver_of_a_class_beside_much_255_is_asked_about():
    mask = DISC * 255
    mask[80:84, 100:104] = 1
    with pytest.raises(FssError, match=r"\(1, 255\)"):
        read_mask(mask)
    assert np.array_equal(read_mask(mask, 1), mask)
    assert np.array_equal(read_mask(mask, 255), DISC)


@pytest.mark.parametrize("count", [3, 40, 255, 300])
@pytest.mark.parametrize("radius", [1, 3, 12])
def test_instance_ids_are_refused_with_an_option_that_keeps_them_all(tmp_path, count, radius):
    ids = grid_of_ids(count, radius)
    Image.fromarray(ids).save(tmp_path / "a.png")
    with pytest.raises(FssError, match=f"{count} classes.*--mask-value all"):
        read_mask(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png", "all"), ids > 0)


@pytest.mark.parametrize("name", ["grey.png", "rgb.png", "palette.png", "one-bit.png", "soft.png", "grey.jpg"])
def test_black_on_white_is_inverted_with_a_warning(tmp_path, name):
    small = np.pad(DISC, 40)
    paper, path, notes = Image.fromarray(255 - small * 255), tmp_path / name, Notes()
    forms = {
        "rgb.png": paper.convert("RGB"),
        "palette.png": paper.convert("RGB").quantize(),
        "one-bit.png": paper.convert("1"),
    }
    (forms | {"soft.png": paper.filter(ImageFilter.GaussianBlur(1))}).get(name, paper).save(path)
    assert (read_mask(path, reporter=notes) != small).sum() <= 60
    assert "black on white" in notes.text
    assert (read_mask(path, "white") == small).sum() <= 60


def test_white_that_may_be_the_object_is_asked_about_or_said():
    island, notes = 255 - DISC * 255, Notes()
    with pytest.raises(FssError, match="--mask-value black or --mask-value white"):
        read_mask(island)
    assert np.array_equal(read_mask(island, "black"), DISC)
    assert np.array_equal(read_mask(np.pad(DISC, 40) == 0), np.pad(DISC, 40) == 0)
    island[:, :40] = 0
    assert np.array_equal(read_mask(island, reporter=notes), island // 255)
    assert "mostly white" in notes.text


def test_a_boolean_tiff_and_paint_on_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DISC > 0)
    assert np.array_equal(read_mask(tmp_path / "a.tif"), DISC)
    assert np.array_equal(read_mask(tmp_path / "a.tif", 1), DISC)
    assert np.array_equal(read_mask(np.uint8([[255, 255, 255], [255, 0, 0]])[DISC]), DISC)


@pytest.mark.parametrize("smooth", [False, True])
def test_thin_strokes_survive(smooth):
    scale = 4 if smooth else 1
    image = Image.new("L", (120 * scale, 90 * scale))
    ImageDraw.Draw(image).line(np.multiply([5, 5, 100, 40, 30, 80], scale).tolist(), 255, 6 if smooth else 1)
    strokes = read_mask(image.reduce(scale))
    assert ndimage.label(strokes == 1, np.ones((3, 3)))[1] == 1
    assert 160 <= (strokes == 1).sum() <= 330


def test_strokes_of_two_values_on_an_unknown_ground():
    mask = np.full((90, 120), 255, np.uint8)
    mask[20, 10:50], mask[60, 10:50] = 1, 0
    assert np.array_equal(read_mask(mask), mask)
