// What the server has learnt, and what other tabs and runs have changed.

import { get } from "./api.js";
import { notify } from "./notices.js";
import { set, store } from "./store.js";

let lastNotice = null;

export async function fetchReport() {
  const folder = await get("report", { seen: store.folder?.version ?? -1 });
  if (!folder || folder.version < store.folder?.version) return;
  // A row that is replaced under the pointer would miss its click, so the list changes only when it must.
  const classes = JSON.stringify(folder.classes) === JSON.stringify(store.classes) ? store.classes : folder.classes;
  const chosen = store.classes.find(({ name }) => name === store.className)?.number;
  set({ folder, classes, className: (classes.find(({ number }) => number === chosen) ?? classes[0])?.name ?? null });
  // A page that has just been opened shows the errors that it missed, but no old news.
  for (const { id, text, error } of folder.notices) {
    if (lastNotice === null ? error : id > lastNotice) notify(text, { error, lasting: true });
  }
  lastNotice = folder.notices.at(-1)?.id ?? 0;
}
