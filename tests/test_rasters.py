"""Scientific images: deep values, bands and pages."""

import contextlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageOps
from skimage import data

from fsscli import Segmenter
from fsscli.errors import FssError
from fsscli.formats import tiffs
from fsscli.formats.images import Page, image_shape, is_plain, pages_of, parse_bands, read_image, stated_shape

RANDOM = np.random.RandomState(0)
PHOTO = RANDOM.randint(0, 256, (40, 60, 3)).astype(np.uint8)
GREY = PHOTO[..., 0]
NO_DATA_TAG = 42113


def saved(path, values, **options):
    tifffile.imwrite(path, values, **options)
    return path


def shown(picture, bands=None):
    return np.asarray(read_image(picture, bands), int)


def rgb(grey):
    return np.dstack([grey] * 3)


DEEPER = {
    "12 bits": lambda values: (values * 16.0).astype(np.uint16),
    "narrow": lambda values: (30000 + values * 3.9).astype(np.uint16),
    "signed": lambda values: (values * 4.0 - 1000).astype(np.int16),
    "32 bits": lambda values: (values * 1e6).astype(np.uint32),
    "a little over 1": lambda values: (values / 250).astype(np.float32),
    "decibels": lambda values: values / 10 - 30,
    "tiny": lambda values: (values * 1e-9).astype(np.float32),
    "half": lambda values: (values / 3).astype(np.float16),
}


@pytest.mark.parametrize("kind", DEEPER)
@pytest.mark.parametrize("layout", ["grey", "rgb", "planar", "bands"])
def test_a_deep_copy_looks_like_its_photograph(tmp_path, kind, layout):
    deep = DEEPER[kind](PHOTO)
    values, options = {
        "grey": (deep[..., 0], {"byteorder": ">"}),
        "rgb": (deep, {"photometric": "rgb", "compression": "zlib", "tile": (16, 16)}),
        "planar": (np.moveaxis(deep, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}),
        "bands": (deep, {"photometric": "minisblack", "planarconfig": "contig"}),
    }[layout]
    path = saved(tmp_path / "a.tif", values, **options)
    assert np.abs(shown(path) - (rgb(GREY) if layout == "grey" else PHOTO)).max() <= 1
    assert (image_shape(path), stated_shape(path), pages_of(path), is_plain(path)) == (
        (40, 60),
        (40, 60),
        [path],
        False,
    )


@pytest.mark.parametrize("name", ["a.png", "a.jp2", "a.ppm"])
def test_other_formats_keep_the_low_byte_of_deep_colours(tmp_path, name):
    deep = DEEPER["narrow"](PHOTO)
    content = {
        "a.png": imagecodecs.png_encode(deep),
        "a.jp2": imagecodecs.jpeg2k_encode(deep, reversible=True),
        "a.ppm": b"P6 60 40 65535\n" + deep.astype(">u2").tobytes(),
    }
    (tmp_path / name).write_bytes(content[name])
    assert np.abs(shown(tmp_path / name) - PHOTO).max() <= 1
    assert not is_plain(tmp_path / name)


@pytest.mark.parametrize("copy", [lambda v: v / 255, lambda v: v.astype(np.uint16) * 257, lambda v: v.astype(int)])
def test_an_exact_copy_of_a_dull_photograph_is_not_stretched(copy):
    dull = PHOTO // 2 + 60
    assert np.array_equal(shown(copy(dull)), dull)


@pytest.mark.parametrize(
    ("value", "where", "declared"),
    [
        (65535, np.s_[7, 9], False),
        (np.nan, np.s_[5:25], False),
        (np.inf, np.s_[5:25], False),
        (-9999, np.s_[5:25], False),
        (-3.4e38, np.s_[5:25], False),
        (0, np.s_[:20], False),
        (28000, np.s_[5:25], True),
    ],
)
def test_hot_pixels_and_no_data_leave_the_rest_as_it_is(tmp_path, value, where, declared):
    values, kept = DEEPER["narrow"](GREY).astype(np.float32), np.ones(GREY.shape, bool)
    values[where], kept[where] = value, False
    tags = [(NO_DATA_TAG, "s", 0, str(value), True)] if declared else []
    assert np.abs(shown(saved(tmp_path / "a.tif", values, extratags=tags)) - rgb(GREY))[kept].max() <= 2


def test_few_objects_on_a_flat_ground_and_a_flat_image_are_shown():
    values = np.full((100, 100), 500, np.uint16)
    assert shown(values).max() == shown(values * np.nan).max() == 0
    values[3:6, 3:6] = 900
    assert np.array_equal(shown(values), rgb((values == 900) * 255))


def test_infrared_is_no_transparency_but_opacity_is(tmp_path):
    infrared, opacity = (
        RANDOM.randint(0, 256, GREY.shape).astype(np.uint8),
        np.where(GREY > 99, 255, 0).astype(np.uint8),
    )
    for depth in (np.asarray, DEEPER["12 bits"]):
        path = saved(tmp_path / "a.tif", depth(np.dstack([PHOTO, infrared])), photometric="rgb")
        assert np.array_equal(shown(path), PHOTO)
        assert np.array_equal(shown(path, (4, 1, 2)), np.dstack([infrared, PHOTO[..., :2]]))
    path = saved(tmp_path / "b.tif", np.dstack([PHOTO, opacity]), photometric="rgb")
    assert np.array_equal(shown(path), np.where(rgb(opacity), PHOTO, 255))


@pytest.mark.parametrize("options", [{"planarconfig": "contig"}, {}])
def test_of_many_bands_the_first_three_or_the_chosen_are_shown(tmp_path, options):
    bands = RANDOM.randint(0, 256, (40, 60, 5)).astype(np.uint8)
    path = saved(tmp_path / "a.tif", bands, photometric="minisblack", **options)
    assert np.array_equal(shown(path), bands[..., :3])
    assert np.array_equal(shown(path, parse_bands("5, 4,1")), bands[..., [4, 3, 0]])
    assert np.array_equal(shown(path, parse_bands("4")), rgb(bands[..., 3]))
    with pytest.raises(FssError, match=r"a\.tif has no band 6: it has 5"):
        read_image(path, (6,))


def test_bands_of_an_ordinary_photograph(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "a.png")
    assert np.array_equal(shown(tmp_path / "a.png", (2,)), rgb(PHOTO[..., 1]))
    for text in ("", "0", "1,2,3,4", "red", "1.5"):
        with pytest.raises(FssError, match="counted from 1"):
            parse_bands(text)


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("ZCYX", {"imagej": True}),
        ("ZCYX", {"imagej": True, "truncate": True}),
        ("CZYX", {"ome": True, "compression": "zlib"}),
        ("CZYX", {"photometric": "minisblack"}),
    ],
)
def test_depths_are_pages_and_channels_are_colours(tmp_path, axes, options):
    stack = RANDOM.randint(0, 256, (5, 2, 40, 60))
    deep = (stack * np.array([1, 200])[:, None, None] + 100).astype(np.uint16)  # one channel is far brighter
    path = saved(
        tmp_path / "a.tif", deep if axes == "ZCYX" else deep.swapaxes(0, 1), metadata={"axes": axes}, **options
    )
    assert pages_of(path) == [Page(path, index) for index in range(5)]
    for page, channels in zip(pages_of(path), stack, strict=True):
        assert np.abs(shown(page) - np.dstack([*channels, 0 * GREY])).max() <= 1
    assert np.array_equal(shown(f"{path}#3"), shown(Page(path, 2)))
    with pytest.raises(FssError, match=r"has 5 pages.*a\.tif#1"):
        read_image(path)
    with pytest.raises(FssError, match="no page 6"):
        read_image(Page(path, 5))


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX", "ZYXC", "YXCZ", "CYXZ"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # tifffile stores any axis of three as colours
def test_the_files_own_axes_count_however_it_is_stored(tmp_path, axes):
    stack = RANDOM.randint(0, 256, (3, 2, 40, 60)).astype(np.uint8)
    path = saved(tmp_path / "a.tif", stack.transpose(["ZCYX".index(axis) for axis in axes]), metadata={"axes": axes})
    for page, channels in zip(pages_of(path), stack, strict=True):
        assert np.array_equal(shown(page), np.dstack([*channels, 0 * GREY]))


def test_each_file_of_a_set_that_spans_several_is_read_by_itself(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{n}" IFD="0" PlaneCount="1"><UUID FileName="{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in (0, 1)
    )
    for number, values in enumerate((GREY, 255 - GREY)):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{number}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
            f'Type="uint8" SizeX="60" SizeY="40" SizeZ="2" SizeC="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        path = saved(tmp_path / f"{number}.ome.tif", values, description=description, metadata=None)
        assert np.array_equal(shown(path), rgb(values))


def test_a_fourth_channel_is_shown_too(tmp_path):
    channels = np.zeros((4, 40, 60), np.uint8)
    channels[3] = GREY
    assert np.array_equal(shown(saved(tmp_path / "a.tif", channels, imagej=True, metadata={"axes": "CYX"})), rgb(GREY))


@pytest.mark.parametrize(("name", "mode"), [("a.tif", "L"), ("a.tif", "P"), ("a.gif", "L"), ("a.png", "L")])
def test_every_page_and_frame_is_read_in_its_order(tmp_path, name, mode):
    frames = [GREY, GREY.T if name == "a.tif" else 255 - GREY, GREY[::-1]]
    first, *rest = (Image.fromarray(frame).convert(mode) for frame in frames)
    first.save(tmp_path / name, save_all=True, append_images=rest)
    for page, frame in zip(pages_of(tmp_path / name), frames, strict=True):
        assert np.array_equal(shown(page), rgb(frame))
        assert (image_shape(page), is_plain(page)) == (frame.shape, False)


def test_smaller_levels_and_previews_are_no_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(PHOTO, metadata=None)
        file.write(PHOTO[::2, ::2], subfiletype=1, metadata=None)
    Image.fromarray(PHOTO).save(tmp_path / "b.mpo", save_all=True, append_images=[Image.fromarray(PHOTO[::2, ::2])])
    for path in tmp_path.iterdir():
        assert (pages_of(path), image_shape(path), is_plain(path)) == ([path], (40, 60), True)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "CMYK", "YCbCr"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_ordinary_tiff_is_shown_as_pillow_shows_it(tmp_path, mode, orientation):
    path = tmp_path / "a.tif"
    Image.fromarray(PHOTO).convert(mode).save(path, compression="tiff_lzw", tiffinfo={274: orientation})
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    assert np.array_equal(shown(path), expected)
    assert stated_shape(path) == expected.shape[:2]
    assert is_plain(path) == (orientation == 1 and mode in ("L", "P", "RGB", "YCbCr"))


def test_a_damaged_tiff_gives_an_error_that_names_it(tmp_path):
    random, path = np.random.RandomState(1), tmp_path / "a.tif"
    whole = saved(path, DEEPER["narrow"](PHOTO), photometric="rgb", compression="zlib").read_bytes()
    path.write_bytes(whole[:-500])
    with pytest.raises(FssError, match=r"a\.tif cannot be read"):
        image_shape(path)
    for number in range(200):
        content = bytearray(whole)
        content[random.randint(4, 260)] = random.randint(256)
        (path := tmp_path / f"{number}.tif").write_bytes(content)
        with contextlib.suppress(FssError):  # and no other error
            assert read_image(pages_of(path)[0]).mode == "RGB"


def test_a_raw_file_is_not_read_as_its_thumbnail(tmp_path):
    with pytest.raises(FssError, match=r"a\.NEF is in a format that is not read\. Convert"):
        read_image(saved(tmp_path / "a.NEF", PHOTO))


def test_an_array_with_its_channels_first_is_refused():
    with pytest.raises(FssError, match="channels last"):
        read_image(np.moveaxis(PHOTO, 2, 0))


@pytest.mark.usefixtures("real_data")  # where the real images are, the real encoders can be downloaded
def test_deep_copies_get_the_photographs_mask_from_real_encoders(tmp_path):
    example, mask = data.coffee(), Image.new("1", (600, 400))
    ImageDraw.Draw(mask).ellipse((75, 60, 480, 390), 1)
    ImageDraw.Draw(mask).ellipse((168, 15, 412, 205), 1)
    segmenter = Segmenter.load("fusion-fast")
    segmenter.add_example(example, mask, name="cup and saucer")
    photo = (example[20:, :40:-1] * 0.8 + 20).astype(np.uint8)  # it reaches neither black nor white
    wanted = segmenter.predict(photo).labels > 0
    assert 0.2 < wanted.mean() < 0.8
    for kind in ("12 bits", "narrow", "a little over 1"):
        found = segmenter.predict(saved(tmp_path / "a.tif", DEEPER[kind](photo), photometric="rgb")).labels > 0
        assert (found & wanted).sum() / (found | wanted).sum() >= 0.95


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("shape", "options", "is_plain_to_see"),
    [
        ((20, 30), {}, True),
        ((20, 30, 3), {"byteorder": ">"}, True),
        ((20, 30), {"imagej": True}, True),
        ((20, 30), {"ome": True}, True),
        ((20, 30, 3), {"metadata": None}, True),
        ((20, 30), {"bigtiff": True}, False),
        ((5, 20, 30), {"metadata": None}, False),
        ((5, 20, 30), {"truncate": True}, False),
        ((5, 20, 30), {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}, False),
        ((5, 32, 32), {"volumetric": True, "tile": (16, 16, 16), "metadata": None}, False),
        ((3, 20, 30), {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "ZYX"}}, False),
    ],
)
def test_the_quick_look_at_a_tiff_takes_no_stack_for_one_picture(tmp_path, shape, options, is_plain_to_see):
    path = tmp_path / "image.tif"
    tifffile.imwrite(path, np.zeros(shape, np.uint8), **options)
    assert tiffs.is_plainly_single(path) == is_plain_to_see
    assert len(pages_of(path)) == len(tiffs.planes_in(path))
    for length in (6, 9, 30):
        path.write_bytes(b"II*\0\x08\0\0\0\x09\0".ljust(length, b"\1")[:length])
        assert pages_of(path) == [path]
