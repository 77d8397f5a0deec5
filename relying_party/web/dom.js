/** Builds and finds elements. Strings become text nodes, so nothing on the page is parsed as markup. */

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {Node | string | null | false} Child Null and false are left out. */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * The element that the page must have at `selector`.
 *
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new TypeError(`expected ${type.name} at ${selector}`);
}

/** Leaves equal text alone, or a screen reader would say it again. @type {(selector: string, text: string) => void} */
export function write(selector, text) {
  const element = find(selector, HTMLElement);
  if (element.textContent !== text) element.textContent = text;
}

/** @type {(selector: string, shown: unknown) => void} */
export function reveal(selector, shown) {
  find(selector, HTMLElement).hidden = !shown;
}

/** The top of either page. @param {import("./pqsk.js").Site} site */
export function renderBrand({ name, logo, trial }) {
  write("#site-name", name);
  reveal("#logo", logo || trial);
  const picture = logo ? "logo" : "icon.svg";
  find("#logo", HTMLElement).setAttribute("src", picture);
  find("link[rel=icon]", HTMLElement).setAttribute("href", picture);
}

/** @param {import("./state.js").State} state */
export function renderNotices({ notice, progress }) {
  for (const kind of ["status", "error"]) write(`#${kind}`, notice?.kind === kind ? notice.text : "");
  write("#progress", progress ?? "");
  reveal("#retry", notice?.retry);
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}
