// Messages over the image, and the dialogs that ask something.

import { find, make } from "./dom.js";

const BRIEF_MS = 3500;
const MOST_SHOWN = 4;

// An error, or a notice that is `lasting`, stays until it is closed.
export function notify(text, { error = false, lasting = error } = {}) {
  const list = find("#notices");
  const notice = make("div", {}, make("span", { textContent: text }));
  notice.classList.toggle("error", error);
  notice.classList.toggle("lasting", lasting);
  if (lasting) notice.append(make("button", { textContent: "Close", onclick: () => notice.remove() }));
  else setTimeout(() => notice.remove(), BRIEF_MS);
  for (const old of [...list.children]) {
    if (old.firstChild.textContent === text || !old.classList.contains("lasting")) old.remove();
  }
  list.append(notice);
  if (list.children.length > MOST_SHOWN) list.firstChild.remove();
}

export const complain = (error) => notify(error.message, { error: true });

export function closeNotices({ errorsToo = true } = {}) {
  for (const notice of [...find("#notices").children]) {
    if (errorsToo || !notice.classList.contains("error")) notice.remove();
  }
}

// Resolves to the form's data, or to null if the dialog is cancelled.
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes" ? new FormData(find("form", dialog)) : null);
  });
}

function titled(selector, title, verb) {
  const dialog = find(selector);
  find("h2", dialog).textContent = title;
  find("[value=yes]", dialog).textContent = verb;
  return dialog;
}

export async function askName(title, verb, name = "") {
  const dialog = titled("#name-dialog", title, verb);
  find("input", dialog).value = name;
  const answer = ask(dialog);
  find("input", dialog).select();
  return (await answer)?.get("text").trim();
}

export function askIfSure(title, verb, consequence) {
  const dialog = titled("#confirm-dialog", title, verb);
  find("p", dialog).textContent = consequence;
  return ask(dialog);
}

for (const button of document.querySelectorAll("[data-close]")) {
  button.onclick = () => button.closest("dialog").close();
}
