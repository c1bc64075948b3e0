// Names of files and classes only ever reach the page as textContent or as a property, never as HTML.

export const find = (selector, parent = document) => parent.querySelector(selector);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const fromTemplate = (selector) => find(selector).content.firstElementChild.cloneNode(true);

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export const number = (value) => value.toLocaleString("en");
