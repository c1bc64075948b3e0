"""The tools' own formats that are not read, and what to export instead."""

import re
from pathlib import Path

from fsscli.formats.files import files_under

SNIFFED_BYTES = 65_536
SNIFFED_FILES = 20  # of each suffix
FROM_LABEL_STUDIO = (
    "Export polygons as COCO. Export brush labels as PNG, and name each file masks/CLASS/IMAGE.png after its image."
)
# The end of the file's name, a pattern in its name or its first bytes, what it is, and what to do.
FORMATS = (
    (".png", r"^task-[0-9]+-annotation-", "Label Studio's brush export", FROM_LABEL_STUDIO),
    (".json", r'"from_name"|"(polygon|brush|rectangle)labels"', "Label Studio's JSON", FROM_LABEL_STUDIO),
    (".json", r'"shape_attributes"|"_via_', "VGG Image Annotator's JSON", "Export the annotations as COCO."),
    (".json", r'"classTitle"|"geometryType"', "Supervisely's format", "Export as COCO, or as masks."),
    (".json", r'"dm_format_version"|"label_id"', "Datumaro's format", "Export as COCO 1.0 or Segmentation mask 1.1."),
    (".json", r'"imgHeight"', "Cityscapes' polygons", "Use its _gtFine_labelIds.png masks, with a classes.txt."),
    (".json", r'"segments_info"', "COCO's panoptic format", "Use the instances file, or label maps."),
    (".json", r'"FeatureCollection"', "GeoJSON", "Export the annotations as label images."),
    (".ndjson", "", "JSON lines, as Labelbox writes them", "Convert them to COCO, or download the masks."),
    (".xml", r"<annotations>", "CVAT's XML", "Export as COCO 1.0 or Segmentation mask 1.1."),
    (".xml", r"<bndbox>", "Pascal VOC boxes in XML", "Export as YOLO or COCO."),
    (".geojson", "", "GeoJSON", "Export the annotations as label images."),
    (".shp", "", "a shapefile", "Rasterise it to a mask on the image's grid."),
    (".qpdata", "", "QuPath's own format", "Export the annotations as label images."),
    (".roi", "", "an ImageJ selection", "Make a mask of it, and save that as a PNG."),
    ("roiset.zip", "", "a set of ImageJ selections", "Make a mask of them, and save that as a PNG."),
    (".ilp", "", "an ilastik project", "Export its segmentation as PNG or TIFF."),
    ("_seg.npy", "", "Cellpose's own format", "Save the masks as PNG or TIFF, and give --mask-value all."),
    (".npy", "", "a NumPy array", "Save the masks as PNG or TIFF."),
    (".nii", "", "a NIfTI volume", "Save the images and the masks as TIFF stacks."),
    (".nii.gz", "", "a NIfTI volume", "Save the images and the masks as TIFF stacks."),
    (".nrrd", "", "an NRRD volume", "Save the images and the masks as TIFF stacks."),
    (".csv", r"EncodedPixels", "a table of run lengths", "Decode them to PNG masks."),
    (".zip", "", "an archive", "Unpack it, and name the folder."),
    (".tar.gz", "", "an archive", "Unpack it, and name the folder."),
)


def _start(path: Path) -> str:
    with path.open("rb") as file:
        return f"{path.name}\n{file.read(SNIFFED_BYTES).decode('latin-1')}"


def foreign_format(path: Path) -> str | None:
    """What to tell the user, if this file or one in this folder is in such a format."""
    files = files_under(path, *{row[0] for row in FORMATS}) if path.is_dir() else [path]
    for ending, pattern, what, remedy in FORMATS:
        for file in [file for file in files if file.name.lower().endswith(ending) and file.is_file()][:SNIFFED_FILES]:
            if re.search(pattern, _start(file)):
                return f"{file} is {what}, and is not read. {remedy}"
    return None
