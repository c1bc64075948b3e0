// The words and bars that say where the work stands.

import { find, number } from "./dom.js";
import { countStates, stateOf, store, watch } from "./store.js";

const HINTS = {
  select: "Click on an object, or drag a box around it. Right-click what does not belong.",
  scribble: "Scribble on an object. Scribble with the right button on what does not belong.",
  brush: "Paint exact pixels. The model leaves them as they are.",
  eraser: "Erase exact pixels. The model leaves them as they are.",
};

function showImage() {
  const { image, folder, names } = store;
  if (!image) return;
  const state = stateOf(image.index);
  const size = image.labels ? ` · ${image.width} × ${image.height}` : "";
  document.title = `${names[image.index]} · fss label`;
  find("#image-name").textContent = names[image.index];
  find("#image-size").textContent = `${number(image.index + 1)} of ${number(folder.states.length)}${size}`;
  Object.assign(find("#image-state"), { textContent: state, className: `badge ${state}`, hidden: state === "unlabelled" });
  Object.assign(find("#unreadable"), { textContent: image.error ?? "", hidden: !image.error });
}

function hint() {
  const { image, folder, tool } = store;
  if (image?.blank && (folder.learning || folder.fit)) return "The model is learning. Wait for its mask, or start marking.";
  if (image?.looksEmpty && !image.blank) return "The model finds little or nothing here. Mark what it has missed.";
  return HINTS[tool];
}

function showFolder() {
  const { folder } = store;
  const counts = countStates();
  for (const bar of find("#shares").children) bar.style.width = `${(100 * counts[bar.className]) / folder.states.length}%`;
  find("#counts").textContent = ["accepted", "edited", "predicted", "unlabelled", "unreadable"]
    .filter((state) => counts[state])
    .map((state) => `${number(counts[state])}\u00a0${state}`)
    .join(", ");
  find("#learning").hidden = !folder.learning;
  find("#out-folder").textContent = folder.out;
  find("#job").hidden = !folder.job;
  if (!folder.job) return;
  const { title, done, total, stoppable } = folder.job;
  find("#job-title").textContent = total ? `${title}: ${number(done)} of ${number(total)}` : title;
  find("#job button").hidden = !stoppable;
  if (total) find("#job progress").value = done / total;
  else find("#job progress").removeAttribute("value");
}

watch(["image", "folder"], showImage);
watch(["folder"], showFolder);
watch(["opening", "image"], () => (find("#waiting").hidden = !store.opening && !store.image?.preview));
watch(["pending"], () => (find("#saved").textContent = store.pending.length ? "Saving…" : ""));
watch(["tool", "image", "folder"], () => (find("#hint").textContent = hint()));
