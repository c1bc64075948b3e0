// The image with its mask. The whole image is held coarsely, and the part in sight is fetched at full detail.

import { fetchBitmap, post, unpack } from "./api.js";
import { Camera } from "./camera.js";
import { find } from "./dom.js";
import { doubtPicture, drawLabels } from "./overlay.js";
import { store, watch } from "./store.js";

const SETTLE_MS = 90;

export const stage = find("#stage");
export const camera = new Camera(moved);

const photos = { whole: null, detail: null }; // each {key, window, bitmap}
let labelDetail = null; // {key, plane}
let doubt = null;
let drawnSight = []; // all that the photo's canvas was last drawn from
let moving = false;
let settling = 0;
let frame = 0;
let refining = false;

export const cameraWatchers = [];

function moved() {
  moving = true;
  clearTimeout(settling);
  settling = setTimeout(() => {
    moving = false;
    redraw();
    refine();
  }, SETTLE_MS);
  find("#zoom").textContent = `${Math.round(camera.scale * 100)}%`;
  redraw();
  for (const follow of cameraWatchers) follow();
}

// The canvas's context, cleared, and counting in the stage's pixels.
export function cleared(selector, density = devicePixelRatio) {
  const canvas = find(selector);
  const [width, height] = [camera.stage.width, camera.stage.height].map((side) => Math.ceil(side * density));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(density, density);
  return context;
}

function drawPicture(context, picture, { left, top, right, bottom }) {
  context.drawImage(picture, ...camera.toStage([left, top]), (right - left) * camera.scale, (bottom - top) * camera.scale);
}

// Scaling the photo is the slowest part of a frame, and a click does not change it.
function drawPhoto() {
  const pictures = store.image?.labels ? Object.values(photos).filter(Boolean) : [];
  const shownDoubt = store.doubt && pictures.length ? doubt : null;
  const { x, y, scale, stage: size } = camera;
  const sight = [pictures[0], pictures[1], shownDoubt, moving, x, y, scale, size.width, size.height, devicePixelRatio];
  if (sight.every((part, place) => part === drawnSight[place])) return;
  drawnSight = sight;
  const context = cleared("#photo");
  for (const { bitmap, window } of pictures) {
    context.imageSmoothingEnabled = window.step > 1 || scale < 4;
    context.imageSmoothingQuality = moving ? "low" : "high";
    drawPicture(context, bitmap, window);
  }
  if (shownDoubt) {
    context.imageSmoothingEnabled = true;
    drawPicture(context, shownDoubt, store.image.labels.window);
  }
}

function draw() {
  frame = 0;
  drawPhoto();
  const density = moving ? 1 : Math.min(devicePixelRatio, 2);
  const overlay = cleared("#overlay", density);
  if (store.image?.labels && store.masks) {
    const planes = [store.image.labels, labelDetail?.plane].filter(Boolean);
    const opacity = store.doubt ? 0 : store.opacity;
    drawLabels(overlay, planes, camera, density, { classes: store.classes, opacity, outlines: store.outlines });
  }
}

function redraw() {
  frame ||= requestAnimationFrame(draw);
}

// The part in sight, if the screen can show more of it than the coarse copy holds.
export function detailWindow() {
  const window = camera.window();
  return store.image?.labels && window.step < store.image.labels.window.step ? window : null;
}

const photoQuery = (window) => ({ window, brightness: store.brightness, contrast: store.contrast });
const photoKey = (index, window) => JSON.stringify([index, photoQuery(window)]);
const labelKey = (image, window) => JSON.stringify([image.revision, window]);

// With no window, the whole image.
export async function fetchPhoto(index, window = null) {
  const key = photoKey(index, window);
  return { key, window, bitmap: await fetchBitmap(`images/${index}/photo`, photoQuery(window)) };
}

// Fetches one thing that is missing or out of date. False if there is none.
async function refineOnce() {
  const { image } = store;
  const window = detailWindow();
  if (!image?.labels) return false;
  const stillOpen = () => store.image.index === image.index;
  if (photos.whole.key !== photoKey(image.index, null)) {
    const whole = { ...(await fetchPhoto(image.index)), window: image.labels.window };
    if (stillOpen()) photos.whole = whole;
  } else if (window && photos.detail?.key !== photoKey(image.index, window)) {
    const detail = await fetchPhoto(image.index, window);
    if (stillOpen()) photos.detail = detail;
  } else if (window && image.revision && labelDetail?.key !== labelKey(image, window)) {
    const plane = await unpack(await post(`images/${image.index}/labels`, { window, revision: image.revision }));
    if (store.image === image) labelDetail = { key: labelKey(image, window), plane };
  } else if (!window && (photos.detail || labelDetail)) {
    photos.detail = labelDetail = null;
  } else {
    return false;
  }
  return true;
}

async function refine() {
  if (refining) return;
  refining = true;
  try {
    while (await refineOnce()) redraw();
  } catch {
    // The coarse copy stays. A lost server or a changed mask is reported by the next poll.
  } finally {
    refining = false;
  }
}

// Call it just before `image` goes into the store.
export function showPhoto(image, photo) {
  Object.assign(photos, { whole: { ...photo, window: image.labels.window }, detail: null });
  camera.show(image);
}

watch(["image"], () => {
  const { image } = store;
  labelDetail = image.detail && { key: labelKey(image, image.detail.window), plane: image.detail };
  doubt = image.doubt && doubtPicture(image.doubt);
  redraw();
  refine();
});
watch(["masks", "outlines", "doubt", "opacity", "classes"], redraw);
watch(["brightness", "contrast"], refine);
new ResizeObserver(() => camera.resize(stage.clientWidth, stage.clientHeight)).observe(stage);
