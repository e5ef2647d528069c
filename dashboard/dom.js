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

/**
 * Changes only what differs, so that focus and selected text survive a refresh.
 * @param {Node} parent @param {Node[]} wanted
 */
export function update(parent, wanted) {
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  wanted.forEach((next, index) => {
    const shown = parent.childNodes[index];
    if (!shown) {
      parent.appendChild(next);
    } else if (shown instanceof Element && next instanceof Element && shown.tagName === next.tagName) {
      shown.getAttributeNames().forEach((name) => next.hasAttribute(name) || shown.removeAttribute(name));
      for (const { name, value } of next.attributes) {
        if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
      }
      // A custom element makes its own children.
      if (!customElements.get(shown.localName)) update(shown, [...next.childNodes]);
    } else if (!shown.isEqualNode(next)) {
      shown.replaceWith(next);
    }
  });
}
