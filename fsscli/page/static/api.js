// Requests to the server. Addresses are relative, so each carries the secret of the page's own address.

export class Refused extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 if no answer came
  }

  get lost() {
    return this.status === 0 || this.status === 403;
  }
}

export const address = (path, query = {}) => `api/${path}?${new URLSearchParams(query)}`;

async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Refused("The server did not answer.", 0);
  });
  if (!response.ok) throw new Refused(await response.text(), response.status);
  return response;
}

export const get = async (path, query) => (await request(address(path, query))).json();

const send = (path, content) =>
  request(`api/${path}`, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) });

export const post = async (path, content = {}) => (await send(path, content)).json();

export const fetchBitmap = async (path, content) => createImageBitmap(await (await send(path, content)).blob());

// A plane is a grid of bytes, which travels deflated and in base64.
export async function unpack(plane) {
  if (!plane) return null;
  const packed = Uint8Array.from(atob(plane.packed), (character) => character.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return { ...plane, values: new Uint8Array(await new Response(stream).arrayBuffer()) };
}
