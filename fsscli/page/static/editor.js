// Opens images and sends actions, one request after another and in the order in which the user made them.

import { post, unpack } from "./api.js";
import { closeNotices, complain, notify } from "./notices.js";
import { fetchReport } from "./report.js";
import { detailWindow, fetchPhoto, showPhoto } from "./stage.js";
import { set, store, watch } from "./store.js";

const CONFLICT = 409;
const GLANCE_MS = 500; // a mask that changed by itself more recently than this has not been seen

let queue = Promise.resolve();
let waiting = 0;
let failures = 0;
let wanted = null; // the image that the user last asked for
let encoding = false;
let changedAt = -Infinity;
const visited = [];

export const isIdle = () => waiting === 0;
export const wantedImage = () => wanted;
export const canGoBack = () => visited.length > 0;
export const canEdit = () => Boolean(store.image?.revision) && !store.opening;

// If a step fails, those queued behind it are dropped: they were meant for a mask that never came about.
function enqueue(step) {
  const failuresBefore = failures;
  waiting += 1;
  queue = queue
    .then(() => failures === failuresBefore && step())
    .catch(async (error) => {
      failures += 1;
      wanted = store.image?.index ?? null;
      set({ pending: [], opening: false });
      complain(error);
      if (error.status === CONFLICT) await show(await post(`images/${wanted}`, sight()));
    })
    .catch(complain)
    .finally(() => (waiting -= 1));
}

// What the server is to send with a mask.
const sight = () => ({ window: detailWindow(), doubt: store.doubt });

async function unpacked(view) {
  const [labels, detail, doubt] = await Promise.all([view.labels, view.detail, view.doubt].map(unpack));
  return { ...view, labels, detail, doubt, looksEmpty: view.follows && !labels.values.some(Boolean) };
}

async function show(view, done) {
  const image = await unpacked(view);
  if (done && !store.classes.length) await fetchReport(); // the first action makes a class
  set({ image, pending: store.pending.filter((action) => action !== done) });
}

async function load(index, { remember = true } = {}) {
  const view = await post(`images/${index}`, { doubt: store.doubt, renew: true });
  const [image, photo] = await Promise.all([unpacked(view), view.labels && fetchPhoto(index)]);
  if (photo) showPhoto(image, photo);
  if (remember && store.image && store.image.index !== index) visited.push(store.image.index);
  changedAt = -Infinity;
  history.replaceState(null, "", `#${index + 1}`);
  set({ image, opening: index !== wanted });
}

export function open(index, options) {
  wanted = index;
  set({ opening: true });
  enqueue(() => wanted === index && load(index, options)); // a held key passes over the images in between
}

export const goBack = () => open(visited.pop(), { remember: false });

// `choose` asks the server, and gives the next image's index, or null if none is left.
function moveOn(choose) {
  const from = wanted;
  set({ opening: true });
  enqueue(async () => {
    const { next } = await choose();
    if (wanted !== from) return;
    if (next === null) notify("No other image is left to accept.");
    wanted = next ?? from ?? 0;
    if (wanted === store.image?.index) set({ opening: false });
    else await load(wanted);
  });
}

export const openLeastSure = () => moveOn(() => post("next", { skipped: store.image?.index }));

export function act(action) {
  closeNotices({ errorsToo: false }); // they lie over the image
  set({ pending: [...store.pending, action], masks: true });
  enqueue(async () => {
    const { index, revision } = store.image;
    await show(await post(`images/${index}/actions`, { revision, action, ...sight() }), action);
  });
}

export function accept() {
  const { image, pending } = store;
  if (image.blank && !pending.length) return notify("Nothing is marked. Click on an object, or press N if there is none.");
  const pressed = performance.now();
  moveOn(async () => {
    if (changedAt > pressed - GLANCE_MS) {
      notify("This mask has just changed. Look at it, and press Enter again.");
      return { next: image.index };
    }
    return post(`images/${image.index}/accept`, { revision: store.image.revision });
  });
}

export function acceptAsEmpty() {
  act({ kind: "clear" });
  moveOn(() => post(`images/${store.image.index}/accept`, { revision: store.image.revision }));
}

// Fetch the open image's mask again. One that nobody has touched may follow a later fit.
export function refresh({ expected = false } = {}) {
  enqueue(async () => {
    const before = store.image;
    if (!before?.labels) return;
    const view = await post(`images/${before.index}`, { renew: true, ...sight() });
    if (view.width !== before.width || view.height !== before.height) return load(before.index); // it was replaced
    if (view.labels.packed !== before.labels.packed) {
      changedAt = performance.now();
      const isNews = before.revision && view.revision && !view.follows && !expected;
      if (isNews) notify("This mask was changed elsewhere. You now see that change.");
    }
    await show(view);
  });
}

// An image that is not encoded yet comes as a preview. The user may browse on while it is encoded.
async function encodeShown() {
  if (encoding || !store.image.preview || store.opening) return;
  const { index } = store.image;
  encoding = true;
  try {
    const failure = await post(`images/${index}/encode`);
    if (store.image.index === index && failure) set({ image: failure });
  } catch (error) {
    return complain(error);
  } finally {
    encoding = false;
  }
  if (store.image.index === index) refresh();
  else encodeShown();
}

watch(["image", "opening"], () => store.image && encodeShown());

// A change of the folder's classes waits for the actions made before it.
export function afterActions(step) {
  enqueue(step);
}
