// Draws labels at the screen's resolution, so that the cost and the outlines' width are the same at any zoom.

const UNKNOWN = { number: 255, colour: [150, 150, 150] };
const DOUBT_COLOUR = [255, 236, 80];

// For each pixel along one side of the canvas, its place in the plane, or -1.
function places(count, offset, scale, start, end, cells) {
  return Int32Array.from({ length: count }, (_, pixel) => {
    const point = (pixel + 0.5 - offset) / scale;
    return point >= start && point < end ? Math.floor(((point - start) * cells) / (end - start)) : -1;
  });
}

// The label under each pixel of the canvas. Later planes are finer, and cover earlier ones.
function sample(planes, camera, density, width, height) {
  const seen = new Uint8Array(width * height);
  const scale = camera.scale * density;
  for (const { window, values, width: stride, height: lines } of planes) {
    const columns = places(width, camera.x * density, scale, window.left, window.right, stride);
    const rows = places(height, camera.y * density, scale, window.top, window.bottom, lines);
    const first = columns.findIndex((place) => place >= 0);
    const last = columns.findLastIndex((place) => place >= 0);
    for (let y = 0; y < height && first >= 0; y++) {
      if (rows[y] < 0) continue;
      const source = rows[y] * stride;
      for (let x = first; x <= last; x++) seen[y * width + x] = values[source + columns[x]];
    }
  }
  return seen;
}

// A pixel for each label. The background's stays clear.
function palette(classes, opacity) {
  const bytes = new Uint8ClampedArray(256 * 4);
  for (const { number, colour } of [...classes, UNKNOWN]) bytes.set([...colour, opacity * 255], number * 4);
  return new Uint32Array(bytes.buffer);
}

export function drawLabels(context, planes, camera, density, { classes, opacity, outlines }) {
  const { width, height } = context.canvas;
  const seen = sample(planes, camera, density, width, height);
  const picture = context.createImageData(width, height);
  const pixels = new Uint32Array(picture.data.buffer);
  const fills = palette(classes, opacity);
  const edges = outlines ? palette(classes, 1) : fills;
  const line = Math.round(1.5 * density);
  for (let y = 0; y < height; y++) {
    const [above, row, below] = [Math.max(y - line, 0), y, Math.min(y + line, height - 1)].map((at) => at * width);
    for (let x = 0; x < width; x++) {
      const label = seen[row + x];
      if (label === 0) continue;
      const across = seen[row + Math.max(x - line, 0)] === label && seen[row + Math.min(x + line, width - 1)] === label;
      const down = seen[above + x] === label && seen[below + x] === label;
      pixels[row + x] = across && down ? fills[label] : edges[label];
    }
  }
  context.putImageData(picture, 0, 0);
}

// Sure parts are dimmed, and doubtful ones glow.
export function doubtPicture({ values, width, height }) {
  const picture = new ImageData(width, height);
  values.forEach((doubt, at) => {
    const glow = Math.sqrt(doubt / 255); // so that slight doubt shows too
    for (let band = 0; band < 3; band++) picture.data[at * 4 + band] = DOUBT_COLOUR[band] * Math.min(2 * glow, 1);
    picture.data[at * 4 + 3] = 110 + 130 * glow;
  });
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}
