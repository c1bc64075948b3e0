// Draws what the user has marked: saved clicks, actions on their way to the disk, and the brush's rim.

import { store } from "./store.js";

const OFF_COLOUR = "#20242c";

function colourOf({ kind, name, number, inside = kind !== "erase" }) {
  const colour = store.classes.find((item) => item.number === number || item.name === name)?.colour ?? [255, 255, 255];
  return inside ? `rgb(${colour})` : OFF_COLOUR;
}

// Actions count pixels, and a pixel's middle lies half a pixel from its corner.
const middle = (camera, [x, y]) => camera.toStage([x + 0.5, y + 0.5]);

function drawClick(context, camera, action) {
  const [x, y] = middle(camera, [action.x, action.y]);
  context.arc(x, y, 6, 0, 2 * Math.PI);
  context.fillStyle = colourOf(action);
  context.fill();
  if (!action.inside) {
    context.moveTo(x - 3, y);
    context.lineTo(x + 3, y);
  }
  context.stroke();
}

function drawBox(context, camera, action) {
  const [left, top] = camera.toStage(action.box);
  const [right, bottom] = camera.toStage(action.box.slice(2));
  context.rect(left, top, right - left, bottom - top);
  context.strokeStyle = OFF_COLOUR;
  context.stroke();
  context.strokeStyle = "#fff";
  context.setLineDash([6, 4]);
  context.stroke();
}

function drawLine(context, camera, action) {
  const points = action.points.map((point) => middle(camera, point));
  context.moveTo(points[0][0] + 0.01, points[0][1]); // a line of no length would not be drawn
  for (const point of points) context.lineTo(...point);
  context.lineCap = context.lineJoin = "round";
  context.lineWidth = action.radius ? 2 * action.radius * camera.scale : 5;
  context.strokeStyle = colourOf(action);
  context.stroke();
}

const SHAPES = { click: drawClick, box: drawBox, stroke: drawLine, brush: drawLine, erase: drawLine };

export function drawAction(context, camera, action, opacity) {
  context.save();
  context.beginPath();
  Object.assign(context, { globalAlpha: opacity, strokeStyle: "#fff", lineWidth: 1.5 });
  SHAPES[action.kind]?.(context, camera, action);
  context.restore();
}

export function drawRim(context, centre, radius) {
  context.beginPath();
  context.arc(...centre, radius, 0, 2 * Math.PI);
  for (const [strokeStyle, lineWidth] of [["#000a", 3], ["#fff", 1]]) {
    Object.assign(context, { strokeStyle, lineWidth }).stroke();
  }
}
