// The list of classes, each with its expected IoU and how that has changed.

import { post } from "./api.js";
import { find, fromTemplate } from "./dom.js";
import { afterActions, refresh } from "./editor.js";
import { askIfSure, askName } from "./notices.js";
import { fetchReport } from "./report.js";
import { set, store, watch } from "./store.js";

function change(verb, request) {
  afterActions(async () => {
    const added = await post(`classes/${verb}`, request);
    await fetchReport();
    if (added) pickClass(store.classes.findIndex(({ number }) => number === added.number));
  });
}

export function pickClass(place) {
  if (place in store.classes) set({ className: store.classes[place].name });
}

export async function addClass() {
  const name = await askName("Add a class", "Add");
  if (name) change("add", { name });
}

export async function renameClass(name = store.className) {
  const to = await askName("Rename the class", "Rename", name);
  if (to && to !== name) change("rename", { name, to });
}

export async function removeClass(name = store.className) {
  const consequence = "Its pixels become background in every mask of the folder, accepted ones too. Undo does not bring them back.";
  if (!(await askIfSure(`Remove “${name}”?`, "Remove", consequence))) return;
  change("remove", { name });
  refresh({ expected: true });
}

function drawHistory(chart, history) {
  if (history.length < 2) return chart.remove();
  const line = history.map((iou, place) => `${(100 * place) / (history.length - 1)},${100 - 0.95 * iou}`).join(" ");
  find("polyline", chart).setAttribute("points", line);
  find("polygon", chart).setAttribute("points", `0,100 ${line} 100,100`);
}

function row({ name, colour, iou, history }, place) {
  const item = fromTemplate("#class-row");
  item.style.setProperty("--colour", `rgb(${colour})`);
  item.classList.toggle("current", name === store.className);
  find("kbd", item).textContent = place + 1;
  Object.assign(find(".name", item), { textContent: name, title: name });
  Object.assign(find(".iou", item), iou === null
    ? { textContent: "–", title: "Too few accepted images show this class to tell." }
    : { textContent: Math.round(iou), className: "iou known", title: "The IoU to expect on the other images." });
  find(".pick", item).onclick = () => pickClass(place);
  find(".rename", item).onclick = () => renameClass(name);
  find(".remove", item).onclick = () => removeClass(name);
  drawHistory(find(".history", item), history);
  return item;
}

watch(["classes", "className"], () => {
  find("#classes").replaceChildren(...store.classes.map(row));
  find("#classes .current")?.scrollIntoView({ block: "nearest" });
  find("#no-classes").hidden = store.classes.length > 0;
});
