// The switches and sliders of the view.

import { clamp, find } from "./dom.js";
import { refresh } from "./editor.js";
import { set, store, watch } from "./store.js";

for (const input of document.querySelectorAll("[data-setting]")) {
  const { setting } = input.dataset;
  const property = input.type === "checkbox" ? "checked" : "valueAsNumber";
  const first = store[setting];
  input[property] = first;
  input.oninput = () => set({ [setting]: input[property] });
  watch([setting], () => (input[property] = store[setting]));
  if (input.type === "range") {
    input.title = "Double-click to reset";
    input.ondblclick = () => set({ [setting]: first });
  }
}

export const toggle = (setting) => set({ [setting]: !store[setting] });

export function nudge(setting, steps) {
  const { min, max, step } = find(`[data-setting=${setting}]`);
  set({ [setting]: clamp(store[setting] + steps * step, Number(min), Number(max)) });
}

watch(["doubt"], () => store.doubt && refresh());
