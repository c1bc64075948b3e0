// Everything that a key or a button does. The help card and the buttons' tips are made from this table.

import { post } from "./api.js";
import { addClass, pickClass, removeClass, renameClass } from "./classes.js";
import { find, number } from "./dom.js";
import * as editor from "./editor.js";
import { ask, askIfSure, closeNotices, notify } from "./notices.js";
import { fetchReport } from "./report.js";
import { nudge, toggle } from "./settings.js";
import { camera } from "./stage.js";
import { countStates, set, store } from "./store.js";
import { cancelGesture } from "./tools.js";

const ZOOM = 1.5;
const PAN_PIXELS = 120;

function send(path, content) {
  editor.afterActions(async () => {
    await post(path, content);
    await fetchReport();
  });
}

async function exportMasks() {
  const formats = (await ask(find("#export-dialog")))?.getAll("format");
  if (formats?.length) send("jobs/export", { formats });
  else if (formats) notify("No format was chosen, so nothing was exported.");
}

async function labelRest() {
  const { predicted } = countStates();
  const consequence = `${number(predicted)} masks from earlier predictions are replaced, unless they are up to date. Accepted masks stay.`;
  if (!predicted || (await askIfSure("Label the rest?", "Label the rest", consequence))) send("jobs/rest");
}

const noJob = () => !store.folder.job;
const hasMasks = () => store.folder.stamps.trim() !== "";
const canLearn = () => noJob() && (store.folder.fit > 0 || store.folder.learning);
const tool = (name, title, key) => ({ title, keys: [key], run: () => set({ tool: name }), pressed: () => store.tool === name });
const edit = (kind, title, keys, possible) => ({
  title,
  keys,
  run: () => editor.act({ kind }),
  enabled: () => editor.canEdit() && (store.pending.length > 0 || possible()),
});
const step = (by, title, key) => ({
  title,
  keys: [key],
  repeats: true,
  run: () => editor.open(editor.wantedImage() + by),
  enabled: () => store.image && editor.wantedImage() + by in store.names,
});
// The first key lowers the setting, and the second raises it.
const slider = (setting, title, keys, steps = 1) => ({
  title,
  keys,
  repeats: true,
  run: (place) => nudge(setting, place ? steps : -steps),
});

// `run` is given the place of the pressed key in `keys`. An entry with no `run` only describes a gesture.
export const GROUPS = {
  Mark: {
    select: tool("select", "Click or box", "C"),
    scribble: tool("scribble", "Scribble", "S"),
    brush: tool("brush", "Brush", "B"),
    eraser: tool("eraser", "Eraser", "E"),
    off: { title: "Mark as not the object", shown: ["Right button", "Shift"] },
    size: slider("brush", "Brush size", ["[", "]"], 2),
    undo: edit("undo", "Undo", ["Ctrl+Z"], () => store.image.canUndo),
    redo: { ...edit("redo", "Redo", ["Ctrl+Y", "Ctrl+Shift+Z"], () => store.image.canRedo), shown: ["Ctrl+Y"] },
    clear: edit("clear", "Clear the mask", ["Delete", "Backspace"], () => true),
    cancel: { title: "Cancel the drag", keys: ["Escape"], run: () => [cancelGesture(), closeNotices()] },
  },
  Images: {
    accept: { title: "Accept, and go on", keys: ["Enter"], run: editor.accept, enabled: editor.canEdit },
    none: { title: "Accept as showing no class", keys: ["N"], run: editor.acceptAsEmpty, enabled: editor.canEdit },
    skip: { title: "Skip to the least sure", keys: ["W"], run: editor.openLeastSure, enabled: () => !store.opening },
    back: { title: "Back to the image before", keys: ["Q"], run: editor.goBack, enabled: editor.canGoBack },
    previous: step(-1, "Previous in the folder", "A"),
    next: step(1, "Next in the folder", "D"),
  },
  Classes: {
    pick: { title: "Choose a class", keys: [..."123456789"], shown: ["1 to 9"], run: pickClass },
    addClass: { title: "Add a class", keys: ["K"], run: addClass },
    renameClass: { title: "Rename the class", keys: ["F2"], run: () => renameClass(), enabled: () => store.className },
    removeClass: { title: "Remove the class", keys: ["Shift+Delete"], run: () => removeClass(), enabled: () => store.className },
  },
  Folder: {
    rest: { title: "Label the rest", keys: ["R"], run: labelRest, enabled: canLearn },
    stop: { title: "Stop labelling the rest", keys: ["Shift+R"], run: () => send("jobs/stop"), enabled: () => store.folder.job?.stoppable },
    export: { title: "Export", keys: ["X"], run: exportMasks, enabled: () => noJob() && hasMasks() },
    teach: { title: "Save the taught file", keys: ["T"], run: () => send("jobs/teach"), enabled: canLearn },
    help: { title: "Help", keys: ["?", "H"], run: () => ask(find("#help-dialog")) },
  },
  View: {
    zoomIn: { title: "Zoom in", keys: ["+", "="], shown: ["+", "Wheel"], repeats: true, run: () => camera.zoom(ZOOM) },
    zoomOut: { title: "Zoom out", keys: ["-"], repeats: true, run: () => camera.zoom(1 / ZOOM) },
    fit: { title: "Fit the window", keys: ["F"], run: () => camera.fit() },
    actual: { title: "Actual size", keys: ["0"], run: () => camera.zoom(1 / camera.scale) },
    pan: {
      title: "Pan",
      keys: ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"],
      shown: ["Space+drag", "Arrows"],
      repeats: true,
      run: (place) => camera.pan(...[[PAN_PIXELS, 0], [-PAN_PIXELS, 0], [0, PAN_PIXELS], [0, -PAN_PIXELS]][place]),
    },
    masks: { title: "Masks", keys: ["M"], run: () => toggle("masks") },
    outlines: { title: "Outlines", keys: ["O"], run: () => toggle("outlines") },
    doubt: { title: "Map of doubt", keys: ["U"], run: () => toggle("doubt") },
    opacity: slider("opacity", "Opacity", [",", "."], 2),
    brightness: slider("brightness", "Brightness", ["Shift+L", "L"]),
    contrast: slider("contrast", "Contrast", ["Shift+J", "J"]),
  },
};
