// Turns the pointer's gestures into actions, zooms and pans.

import { clamp } from "./dom.js";
import { act, canEdit } from "./editor.js";
import { drawAction, drawRim } from "./ink.js";
import { camera, cameraWatchers, cleared, stage } from "./stage.js";
import { store, watch } from "./store.js";

const DRAG_PIXELS = 5; // a shorter drag is a click
const MOST_POINTS = 4000; // a longer line is sent in parts
const MIDDLE_BUTTON = 1;
const RIGHT_BUTTON = 2;

let gesture = null; // {start, action}, or {last} while panning
let pointer = null;
let spaceHeld = false;

export const isDrawing = () => Boolean(gesture?.action);

function onStage(event) {
  const { left, top } = stage.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

const pixelAt = (point) => camera.toImage(point).map(Math.floor);
const isOnImage = ([x, y]) => x >= 0 && y >= 0 && x < store.image.width && y < store.image.height;
const brushRadius = () => Math.max(store.brush / camera.scale, 0.5);

function cornerAt(point) {
  const [x, y] = camera.toImage(point).map(Math.round);
  return [clamp(x, 0, store.image.width), clamp(y, 0, store.image.height)];
}

function drawInk() {
  const context = cleared("#ink");
  if (!store.image?.labels) return;
  if (store.masks) for (const action of store.image.clicks) drawAction(context, camera, action, 1);
  for (const action of store.pending) drawAction(context, camera, action, 0.5);
  if (isDrawing()) drawAction(context, camera, gesture.action, 0.7);
  const paints = store.tool === "brush" || store.tool === "eraser";
  if (pointer && paints && !spaceHeld) drawRim(context, pointer, brushRadius() * camera.scale);
}

// As Draft.apply takes it. A mark off the object names no class, and so means the class under it.
function firstAction([x, y], inside) {
  const name = inside ? store.className : null;
  if (store.tool === "select") return { kind: "click", x, y, inside, name };
  if (store.tool === "scribble") return { kind: "stroke", points: [[x, y]], inside, name };
  return { kind: inside ? "brush" : "erase", points: [[x, y]], radius: brushRadius(), name };
}

function begin(event) {
  if (gesture) return;
  stage.setPointerCapture(event.pointerId);
  const start = onStage(event);
  if (spaceHeld || event.button === MIDDLE_BUTTON) {
    gesture = { last: start };
  } else if (event.button <= RIGHT_BUTTON && canEdit()) {
    const off = event.button === RIGHT_BUTTON || event.shiftKey || event.ctrlKey || store.tool === "eraser";
    gesture = { start, action: firstAction(pixelAt(start), !off) };
  }
  drawInk();
}

function extend(point) {
  const { action, start } = gesture;
  const pixel = pixelAt(point);
  if (!action.points) {
    if (!action.box && Math.hypot(point[0] - start[0], point[1] - start[1]) < DRAG_PIXELS) return;
    gesture.action = { kind: "box", box: [...cornerAt(start), ...cornerAt(point)], inside: action.inside, name: action.name };
  } else if (String(pixel) !== String(action.points.at(-1))) {
    action.points.push(pixel);
    if (action.points.length >= MOST_POINTS) {
      gesture.action = { ...action, points: [pixel] };
      finish(action);
    }
  }
}

function touchesImage({ kind, x, y, box, points, radius }) {
  if (kind === "click") return isOnImage([x, y]);
  if (kind === "box") return box[0] !== box[2] && box[1] !== box[3];
  return Boolean(radius) || points.some(isOnImage); // a brush may reach the image from outside it
}

function finish(action) {
  if (touchesImage(action)) act(action);
}

export function cancelGesture() {
  gesture = null;
  drawInk();
}

export function holdSpace(held) {
  spaceHeld = held;
  stage.classList.toggle("grabbing", held);
  drawInk();
}

stage.onpointerdown = begin;
stage.onpointermove = (event) => {
  pointer = onStage(event);
  if (gesture?.last) {
    camera.pan(pointer[0] - gesture.last[0], pointer[1] - gesture.last[1]);
    gesture.last = pointer;
  } else if (gesture) {
    for (const part of [...(event.getCoalescedEvents?.() ?? []), event]) extend(onStage(part));
  }
  drawInk();
};
stage.onpointerup = () => {
  if (isDrawing()) finish(gesture.action);
  cancelGesture();
};
stage.onpointercancel = cancelGesture;
stage.onpointerleave = () => {
  pointer = null;
  drawInk();
};
stage.oncontextmenu = (event) => event.preventDefault();
stage.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const speed = event.ctrlKey ? 0.01 : 0.002; // a touchpad's pinch arrives as small turns with Ctrl
    camera.zoom(Math.exp(clamp(-event.deltaY * speed, -0.4, 0.4)), onStage(event));
  },
  { passive: false },
);

cameraWatchers.push(drawInk);
watch(["image", "pending", "tool", "brush", "masks"], drawInk);
watch(["opening"], cancelGesture);
