import { get } from "./api.js";
import { find } from "./dom.js";
import { open, openLeastSure } from "./editor.js";
import "./keys.js";
import { complain } from "./notices.js";
import { keepUp } from "./polling.js";
import { fetchReport } from "./report.js";
import "./status.js";
import { set, store } from "./store.js";
import "./strip.js";

addEventListener("beforeunload", (event) => store.pending.length && event.preventDefault());
find("#lost-dialog").oncancel = (event) => event.preventDefault();

try {
  set({ names: await get("images") });
  await fetchReport();
  const index = Number(location.hash.slice(1)) - 1;
  if (index in store.names) open(index);
  else openLeastSure();
} catch (error) {
  complain(error);
}
keepUp();
