// The thumbnails. Only those in sight exist, so that a large folder opens as fast as a small one.

import { address } from "./api.js";
import { find, fromTemplate, make } from "./dom.js";
import { open } from "./editor.js";
import { stateOf, store, watch } from "./store.js";

const PITCH = 106;
const MOST_LOADING = 2; // a browser opens six connections, and a click must find one free

const strip = find("#strip");
const shown = new Map(); // by the image's index
let loading = 0;

// A few characters that change with the image's mask.
function stampOf(index) {
  const length = store.folder.stamps.length / store.names.length;
  return store.folder.stamps.slice(index * length, (index + 1) * length);
}

function loadNext() {
  for (const [index, button] of shown) {
    if (loading >= MOST_LOADING || store.opening) return;
    const source = address(`images/${index}/thumbnail`, { stamp: stampOf(index) });
    if (button.dataset.source === source) continue;
    button.dataset.source = source;
    loading += 1;
    const picture = make("img", { className: "picture", src: source, alt: "", draggable: false });
    picture
      .decode()
      .then(() => button.dataset.source === source && find(".picture", button).replaceWith(picture))
      .catch(() => {}) // opening the image says why it cannot be read
      .finally(() => {
        loading -= 1;
        loadNext();
      });
  }
}

function create(index) {
  const button = fromTemplate("#thumbnail");
  button.style.left = `${index * PITCH}px`;
  button.onclick = () => open(index);
  find("bdi", button).textContent = store.names[index].split("/").at(-1);
  return find("#thumbnails").appendChild(button);
}

function draw() {
  if (!store.folder) return;
  find("#thumbnails").style.width = `${store.names.length * PITCH}px`;
  const first = Math.floor(strip.scrollLeft / PITCH);
  const end = Math.min(Math.ceil((strip.scrollLeft + strip.clientWidth) / PITCH) + 1, store.names.length);
  for (const [index, button] of shown) {
    if (index >= first && index < end) continue;
    button.remove();
    shown.delete(index);
  }
  for (let index = first; index < end; index++) {
    if (!shown.has(index)) shown.set(index, create(index));
    const button = shown.get(index);
    button.className = stateOf(index);
    button.classList.toggle("current", index === store.image?.index);
    button.title = `${store.names[index]}: ${stateOf(index)}`;
  }
  loadNext();
}

let revealed = null;

function reveal() {
  if (store.image.index === revealed) return;
  revealed = store.image.index;
  const left = revealed * PITCH - strip.scrollLeft;
  if (left < 0 || left + PITCH > strip.clientWidth) strip.scrollLeft += left - (strip.clientWidth - PITCH) / 2;
}

strip.onscroll = draw;
strip.addEventListener("wheel", (event) => (strip.scrollLeft += event.deltaY), { passive: true });
new ResizeObserver(draw).observe(strip);
watch(["image"], reveal);
watch(["folder", "image", "opening"], draw);
