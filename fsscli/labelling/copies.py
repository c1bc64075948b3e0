"""Copies of images for other tools, and masks that keep a GeoTIFF's place on the map."""

import io
import re
from pathlib import Path

import tifffile

from fsscli.errors import FssError
from fsscli.formats.images import Bands, Page, is_plain, locate, opened, read_image
from fsscli.formats.masks import Labels
from fsscli.labelling.pictures import PALETTE, saved

JPEGS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")
READ_EVERYWHERE = (".jpg", ".jpeg", ".png")
TIFFS = (".tif", ".tiff", ".btf")
# Pixel scale, tie points, transformation, and the three tables of the coordinate system.
GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
# A marker is 0xFF and a code. In compressed data, 0xFF is followed by 0 or by a restart code.
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
END_OF_IMAGE, COMMENT = 0xD9, 0xFE
APPLICATION = range(0xE0, 0xF0)
FOR_DECODING = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")


def copy_suffix(path: Path) -> str:
    if path.suffix.lower() in READ_EVERYWHERE:
        return path.suffix
    return ".jpg" if path.suffix.lower() in JPEGS else ".png"


def _bare_jpeg(content: bytes) -> bytes:
    """The same compressed pixels, without EXIF, XMP, comments, and whatever follows the picture."""
    kept, position = [content[:2]], 2
    while marker := MARKER.search(content, position):
        kept.append(content[position : marker.start()])
        code = marker[0][1]
        if code == END_OF_IMAGE:
            break
        position = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        segment = content[marker.start() : position]
        if (code not in APPLICATION and code != COMMENT) or segment[4:].startswith(FOR_DECODING):
            kept.append(segment)
    return b"".join([*kept, bytes([0xFF, END_OF_IMAGE])])


def clean_copy(picture: Path | Page, bands: Bands | None = None) -> bytes:
    """As the model saw it: upright, 8 bits, and with no word of where or when it was taken."""
    path = locate(picture)[0]
    is_jpeg = copy_suffix(path).lower() in JPEGS
    if is_jpeg and not bands and is_plain(picture):
        with opened(picture) as stored:
            if stored.format in ("JPEG", "MPO"):
                return _bare_jpeg(path.read_bytes())
    image = read_image(picture, bands)
    image.info = {}
    return saved(image, "JPEG", quality=95, subsampling=0) if is_jpeg else saved(image, "PNG", compress_level=3)


def _value(file: tifffile.TiffFile, tag: tifffile.TiffTag) -> object:
    """Text as it is stored, since other tags count its characters."""
    if tag.dtype != tifffile.DATATYPE.ASCII:
        return tag.value
    file.filehandle.seek(tag.valueoffset)
    return file.filehandle.read(tag.count)


def map_position(path: Path) -> list[tuple[int, int, int, object, bool]]:
    """A GeoTIFF's tags, as tifffile writes them again. Any other file has none."""
    if path.suffix.lower() not in TIFFS:
        return []
    try:
        with tifffile.TiffFile(path) as file:
            tags = file.pages.first.tags
            if tags.valueof("Orientation", 1) != 1:  # the mask is upright, and the tags describe the stored pixels
                return []
            found = [tags[code] for code in GEO_TAGS if code in tags]
            return [(tag.code, int(tag.dtype), tag.count, _value(file, tag), True) for tag in found]
    except (tifffile.TiffFileError, OSError):
        return []


def geotiff(labels: Labels, source: Path) -> bytes:
    output = io.BytesIO()
    colours = PALETTE.T.astype("uint16") * 257
    tags = map_position(source)
    if not tags:
        raise FssError(f"{source} no longer has its place on the map.")
    tifffile.imwrite(output, labels, colormap=colours, compression="zlib", extratags=tags, metadata=None)
    return output.getvalue()
