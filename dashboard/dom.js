// Building and updating elements. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

const SVG_TAGS = new Set(["svg", "rect"]);

/** @param {string} tag @param {Attributes} attributes @param {...(Child | Child[])} children */
export function element(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) node.setAttribute(name, String(value));
  }
  node.append(...children.flat().flatMap((child) => (child ? [child] : [])));
  return node;
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Changes only what differs. An element with a `data-key` stays with its key, and the others go by their order.
 * @param {Node} parent @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const children = [...parent.childNodes];
  const byKey = new Map(children.map((child) => [keyOf(child), child]));
  const unkeyed = children.filter((child) => keyOf(child) === null);
  const nodes = wanted.map((next) => {
    const key = keyOf(next);
    const shown = key === null ? unkeyed.shift() : byKey.get(key);
    return shown && patch(shown, next) ? shown : next;
  });
  const kept = new Set(nodes);
  for (const child of children) {
    if (!kept.has(child)) child.remove();
  }
  nodes.forEach((node, index) => {
    const occupant = parent.childNodes[index] ?? null;
    if (occupant !== node) parent.insertBefore(node, occupant);
  });
}

/** Makes `shown` like `next`, and returns whether that was possible. @param {Node} shown @param {Node} next */
export function patch(shown, next) {
  if (!(shown instanceof Element && next instanceof Element && shown.tagName === next.tagName)) return shown.isEqualNode(next);
  for (const name of shown.getAttributeNames()) {
    // Whether a fold is open is the reader's choice.
    if (!next.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  // A custom element makes its own children.
  if (!customElements.get(shown.localName)) update(shown, [...next.childNodes]);
  return true;
}
