// Which part of the image the stage shows. A point of the image is on the stage at offset + point * scale.

import { clamp } from "./dom.js";

const MARGIN = 14;
const MOST_SCALE = 64;
const KEPT_IN_SIGHT = 60;
const MOST_WINDOW_PIXELS = 6e6;

export class Camera {
  scale = 1;
  x = 0;
  y = 0;
  fitted = true;
  stage = { width: 1, height: 1 };
  image = { width: 1, height: 1 };

  constructor(moved) {
    this.moved = moved;
  }

  get fittingScale() {
    const ratio = (side) => Math.max(this.stage[side] - 2 * MARGIN, 1) / this.image[side];
    return Math.min(ratio("width"), ratio("height"), MOST_SCALE);
  }

  show({ width, height }) {
    this.image = { width, height };
    this.fit();
  }

  resize(width, height) {
    this.stage = { width, height };
    if (this.fitted) this.fit();
    else this.pan(0, 0);
  }

  fit() {
    this.scale = this.fittingScale;
    this.x = (this.stage.width - this.image.width * this.scale) / 2;
    this.y = (this.stage.height - this.image.height * this.scale) / 2;
    this.fitted = true;
    this.moved();
  }

  pan(right, down) {
    const keep = (offset, side) =>
      clamp(offset, KEPT_IN_SIGHT - this.image[side] * this.scale, this.stage[side] - KEPT_IN_SIGHT);
    this.x = keep(this.x + right, "width");
    this.y = keep(this.y + down, "height");
    this.fitted = false;
    this.moved();
  }

  // The point of the image under `centre` stays there.
  zoom(factor, centre = [this.stage.width / 2, this.stage.height / 2]) {
    const point = this.toImage(centre);
    this.scale = clamp(this.scale * factor, Math.min(this.fittingScale / 2, 1), MOST_SCALE);
    const [x, y] = this.toStage(point);
    this.pan(centre[0] - x, centre[1] - y);
  }

  toImage([x, y]) {
    return [(x - this.x) / this.scale, (y - this.y) / this.scale];
  }

  toStage([x, y]) {
    return [this.x + x * this.scale, this.y + y * this.scale];
  }

  // The visible pixels and a border around them, with the step at which the screen can tell them apart.
  window() {
    const { width, height } = this.stage;
    const [left, top] = this.toImage([-0.1 * width, -0.1 * height]);
    const [right, bottom] = this.toImage([1.1 * width, 1.1 * height]);
    const box = {
      left: clamp(Math.floor(left), 0, this.image.width - 1),
      top: clamp(Math.floor(top), 0, this.image.height - 1),
      right: clamp(Math.ceil(right), 1, this.image.width),
      bottom: clamp(Math.ceil(bottom), 1, this.image.height),
    };
    const area = (box.right - box.left) * (box.bottom - box.top);
    const step = Math.max(Math.round(1 / (this.scale * devicePixelRatio)), Math.ceil(Math.sqrt(area / MOST_WINDOW_PIXELS)));
    return { ...box, step };
  }
}
