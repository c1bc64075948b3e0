// Keeps the page up with the server, and says when the server is gone.

import { find } from "./dom.js";
import { isIdle, refresh } from "./editor.js";
import { complain } from "./notices.js";
import { fetchReport } from "./report.js";
import { store } from "./store.js";
import { isDrawing } from "./tools.js";

const POLL_MS = 300;

const isOutOfDate = ({ index, revision }) => (revision ?? null) !== (store.folder.revisions[index] ?? null);

export async function keepUp() {
  const lost = find("#lost-dialog");
  let refreshed = null;
  for (;;) {
    try {
      await fetchReport();
      lost.close();
      const occasion = `${store.folder.version} ${store.image?.revision}`;
      if (store.image && isOutOfDate(store.image) && occasion !== refreshed && isIdle() && !isDrawing()) {
        refreshed = occasion;
        refresh();
      }
    } catch (error) {
      if (!error.lost) complain(error);
      else if (!lost.open) lost.showModal();
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
