// Joins the keyboard, the buttons and the help card to the table of commands.

import { GROUPS } from "./commands.js";
import { find, make } from "./dom.js";
import { store, watch } from "./store.js";
import { holdSpace, isDrawing } from "./tools.js";

const commands = Object.assign({}, ...Object.values(GROUPS));
const buttons = [...document.querySelectorAll("[data-command]")];
const shownKeys = (command) => command.shown ?? command.keys;
const isEnabled = (command) => Boolean(store.folder && (command.enabled?.() ?? true));

// As the table writes it. Shift is left out where it only serves to type a sign or a digit.
function keyName({ key, ctrlKey, metaKey, shiftKey }) {
  const isSign = key.length === 1 && key.toLowerCase() === key.toUpperCase();
  const name = key.length === 1 ? key.toUpperCase() : key;
  return `${ctrlKey || metaKey ? "Ctrl+" : ""}${shiftKey && !isSign ? "Shift+" : ""}${name}`;
}

// Someone who has reached a control with Tab works it with these keys.
function belongsToControl({ key, target }) {
  return target.matches("button:focus-visible, input:focus-visible") && (key === "Enter" || key === " " || key.startsWith("Arrow"));
}

function keyDown(event) {
  if (find("dialog[open]") || belongsToControl(event)) return;
  if (event.key === " ") {
    event.preventDefault();
    return holdSpace(true);
  }
  // Some keyboards type the brackets with Alt or AltGr, which Windows reports as Ctrl and Alt.
  if (event.altKey && !"[]".includes(event.key)) return;
  const name = event.altKey ? event.key : keyName(event);
  const command = Object.values(commands).find(({ keys }) => keys?.includes(name));
  if (!command) return;
  event.preventDefault();
  if ((event.repeat && !command.repeats) || (isDrawing() && command !== commands.cancel)) return;
  if (isEnabled(command)) command.run(command.keys.indexOf(name));
}

function updateButtons() {
  for (const button of buttons) {
    const command = commands[button.dataset.command];
    button.disabled = !isEnabled(command);
    if (command.pressed) button.setAttribute("aria-pressed", command.pressed());
  }
}

function helpSection([title, group]) {
  const keys = (command) => shownKeys(command).flatMap((key) => [" ", make("kbd", { textContent: key })]);
  const rows = Object.values(group).map((command) => make("div", {}, command.title, make("span", {}, ...keys(command))));
  return make("section", {}, make("h3", { textContent: title }), ...rows);
}

for (const button of buttons) {
  const command = commands[button.dataset.command];
  button.title = `${command.title} (${shownKeys(command)[0]})`;
  if (!button.textContent) button.setAttribute("aria-label", command.title);
  button.onclick = () => command.run(0);
}
find("#keys").append(...Object.entries(GROUPS).map(helpSection));

addEventListener("keydown", keyDown);
addEventListener("keyup", ({ key }) => key === " " && holdSpace(false));
addEventListener("blur", () => holdSpace(false));
// A control that was worked with the pointer gives the keyboard back, so that Enter still accepts.
addEventListener("click", ({ detail }) => detail && !find("dialog[open]") && document.activeElement.blur(), true);
watch(["folder", "image", "opening", "pending", "tool", "className"], updateButtons);
updateButtons();
