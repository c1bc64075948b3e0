// What the page knows. Each part changes it with set(), and follows it with watch().

export const store = {
  names: [], // of the folder's images
  folder: null, // the server's last report: each image's state, the running job
  classes: [],
  image: null, // the open image, as the server last described it
  opening: false,
  pending: [], // actions that the server has not yet saved
  tool: "select",
  className: null,
  brush: 12, // a radius, in pixels of the screen
  masks: true,
  outlines: true,
  doubt: false,
  opacity: 0.3,
  brightness: 0,
  contrast: 0,
};

const watchers = [];

export function set(changes) {
  const changed = Object.keys(changes).filter((key) => store[key] !== changes[key]);
  Object.assign(store, changes);
  for (const { keys, follow } of watchers) {
    if (keys.some((key) => changed.includes(key))) follow();
  }
}

export function watch(keys, follow) {
  watchers.push({ keys, follow });
}

const STATES = { u: "unlabelled", p: "predicted", e: "edited", a: "accepted", x: "unreadable" };

// The server sends one letter for each image.
export const stateOf = (index) => STATES[store.folder.states[index]];

export function countStates() {
  const counts = Object.fromEntries(Object.values(STATES).map((state) => [state, 0]));
  for (const letter of store.folder.states) counts[STATES[letter]] += 1;
  return counts;
}
