"""The folder that is being labelled, and the few of its images that are open."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import Image

from fsscli.errors import FssError
from fsscli.formats.classes import UNNAMED
from fsscli.formats.images import stated_shape
from fsscli.labelling.entries import Entry
from fsscli.labelling.outputs import OutputFolder
from fsscli.page.edit_log import Json, edited_among
from fsscli.page.learner import Learner
from fsscli.page.notices import Notices
from fsscli.page.open_image import OpenImage
from fsscli.page.order import Order
from fsscli.page.pictures import Pictures, Source, Window, plane
from fsscli.segmenter.segmenter import Segmenter

MAX_OPEN = 12  # each takes some tens of MB
READY_AHEAD = 2


class Unreadable(FssError):
    """An image that cannot be opened. The others can still be labelled."""


class Desk:
    """Any thread may use it. Images are known by their place in ``names``."""

    def __init__(self, segmenter: Segmenter, out: OutputFolder, names: Sequence[str], notices: Notices) -> None:
        self.out, self.names, self.notices = out, list(names), notices
        self.learner = Learner(segmenter, out, notices)
        self.pictures, self.order = Pictures(out.bands), Order(len(names))
        self.edited = edited_among(out.folder, names)  # they have edits that are not accepted
        self.unreadable: set[int] = set()
        self.shown: int | None = None  # the image that a page last asked for
        self._direction = 0  # 1 or -1 while the user steps through the folder in its own order
        self._open: OrderedDict[int, OpenImage] = OrderedDict()  # the longest unused first
        self._image_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()

    def entries(self) -> list[Entry]:
        return list(map(self.out.entries.__getitem__, self.names))

    def source(self, index: int) -> Source:
        entry = self.out.entries[self.names[index]]
        return self.out.picture(entry), tuple(entry.stamp)

    def open_images(self) -> dict[int, OpenImage]:
        with self._lock:
            return dict(self._open)

    @contextmanager
    def opened(self, index: int) -> Iterator[OpenImage]:
        """The image, for this thread alone. If it is not open yet, it is encoded first."""
        with self._lock:
            image_lock = self._image_locks[index]
        with image_lock:
            image = self._open_image(index)
            try:
                yield image
            finally:
                (self.edited.add if image.is_edited else self.edited.discard)(index)

    def encode(self, index: int) -> None:
        """Get the image ready, so that it opens at once."""
        with self.opened(index), self.reading(index):
            self.pictures.whole(self.source(index))

    def preview(self, index: int) -> Json | None:
        """What can be shown of an image that is still to be encoded. None if it is open."""
        with self.reading(index):
            entry, image = self.out.current(self.names[index]), self._open.get(index)
            if image and image.stamp == entry.stamp:
                return None
            self.pictures.whole(self.source(index))
            shape = stated_shape(self.out.picture(entry))
            stored = None if index in self.edited else self.out.read_mask(entry.name)
        whole = Window.whole(shape)
        labels = Image.new("L", (1, 1)) if stored is None else Image.fromarray(stored)
        shown = plane(np.asarray(labels.resize(whole.size, Image.Resampling.NEAREST)), whole)
        return {"preview": True, "revision": None, "height": shape[0], "width": shape[1], "labels": shown, "clicks": []}

    @contextmanager
    def reading(self, index: int) -> Iterator[None]:
        """If the block fails, the image is passed over until someone opens it."""
        try:
            yield
        except FssError as error:
            self.unreadable.add(index)
            raise Unreadable(str(error)) from error

    def _open_image(self, index: int) -> OpenImage:
        with self.reading(index):
            entry, image = self.out.current(self.names[index]), self._open.get(index)
            if image is None or image.stamp != entry.stamp:
                image = OpenImage(self.out, self.learner, entry, self.notices)
        self.unreadable.discard(index)
        image.follow_folder(entry)
        with self._lock:
            self._open[index] = image
            self._open.move_to_end(index)
            if len(self._open) > MAX_OPEN:
                del self._open[next(other for other in self._open if other != self.shown)]
        return image

    def class_for(self, name: str | None) -> str:
        """The class of an action that marks something. The first such action makes one."""
        classes = self.out.classes
        if name is None:
            return classes[next(iter(classes), 0) or classes.add(UNNAMED)]
        return classes[self.number_of(name)]

    def number_of(self, name: str) -> int:
        for number, known in self.out.classes.items():
            if known == name:
                return number
        raise FssError(f"There is no class {name} any more. It was renamed or removed elsewhere.")

    def show(self, index: int) -> None:
        if self.shown is not None and self.shown != index:
            self._direction = index - self.shown if self.shown in (index - 1, index + 1) else 0
        self.shown = index

    def upcoming(self) -> list[int]:
        """The images to keep ready."""
        left_out, neighbour = {*self.unreadable, self.shown}, (self.shown or 0) + self._direction
        least_sure = self.order.least_sure(self.entries(), left_out, READY_AHEAD)
        if self._direction and 0 <= neighbour < len(self.names) and neighbour not in left_out:
            return [neighbour, *least_sure]
        return least_sure

    def next_image(self, after: int | None) -> int | None:
        """The least sure of those that open at once. A page that has just opened takes up unfinished edits first."""
        if after is None and (unfinished := self.edited - self.unreadable):
            return min(unfinished)
        upcoming = self.order.least_sure(self.entries(), {*self.unreadable, after}, MAX_OPEN)
        ready = [index for index in upcoming if index in self._open and not self.order.was_skipped(index)]
        return next(iter(ready or upcoming or self.edited - self.unreadable - {after}), None)
