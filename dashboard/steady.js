// Refreshing a page without moving what the reader is using.
//
// While something is pointed at, focused or selected, a change is first tried on a hidden copy of the page. A section
// whose change would disturb it waits for a later refresh.

import { element, patch, update } from "./dom.js";

/** Returns whether all of the sections were shown. @param {HTMLElement} main @param {Node[]} sections */
export function refreshSteadily(main, sections) {
  // A page that shrinks would pull the view up.
  main.style.minHeight = scrollY > 0 ? `${innerHeight - main.getBoundingClientRect().top}px` : "";
  if (elementsInUse(main).length === 0 && !selectionIn(main)) {
    keepView(main, () => update(main, sections));
    return true;
  }
  if (isHarmless(main, (copy) => update(copy, sections.map(clone)))) {
    update(main, sections);
    return true;
  }
  if (main.childNodes.length !== sections.length) return false;
  sections.forEach((section, index) => {
    if (isHarmless(main, (copy) => patch(copy.childNodes[index], clone(section)))) patch(main.childNodes[index], section);
  });
  return false;
}

const clone = (/** @type {Node} */ node) => node.cloneNode(true);

/** @param {HTMLElement} main */
function elementsInUse(main) {
  // On a touch screen, whatever was touched last counts as hovered.
  const pointedAt = matchMedia("(hover: hover)").matches ? ", :is(a, button, summary):hover" : "";
  return [...main.querySelectorAll(`:focus${pointedAt}`)];
}

/** The part of the selection that is in `main`. @param {HTMLElement} main */
function selectionIn(main) {
  const selection = getSelection();
  if (!selection?.rangeCount || selection.isCollapsed || !selection.containsNode(main, true)) return null;
  const range = selection.getRangeAt(0).cloneRange();
  if (!main.contains(range.startContainer)) range.setStart(main, 0);
  if (!main.contains(range.endContainer)) range.setEnd(main, main.childNodes.length);
  return range;
}

/** Keeps what is at the top of the window there, however much comes or goes above it. @param {HTMLElement} main @param {() => void} change */
function keepView(main, change) {
  const isAtTop = (/** @type {Element} */ node) => {
    const { top, bottom } = node.getBoundingClientRect();
    return bottom > 0 && (top <= 0 || node.parentElement === main);
  };
  const anchor = scrollY > 0 && ([...main.querySelectorAll("tr[data-key]")].find(isAtTop) ?? [...main.children].find(isAtTop));
  if (!anchor) return change();
  const before = anchor.getBoundingClientRect().top;
  change();
  if (anchor.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
}

/** @param {HTMLElement} main @param {(copy: HTMLElement) => void} change */
function isHarmless(main, change) {
  const copy = /** @type {HTMLElement} */ (clone(main));
  // A chart draws itself anew once it is on the page.
  for (const chart of copy.querySelectorAll("beckon-chart")) chart.replaceChildren();
  const stage = element("div", { class: "stage", inert: "" }, copy);
  document.body.append(stage);

  const used = elementsInUse(main).map((node) => /** @type {Element} */ (counterpart(node, main, copy)));
  const selection = copySelection(main, copy);
  const describe = () => JSON.stringify([used.map(corner), used.map(destination), selection && [corner(selection), selection.toString()]]);
  const observer = new MutationObserver(() => {});
  observer.observe(copy, { childList: true, subtree: true });
  const before = describe();
  change(copy);
  const isSame = describe() === before;
  // An element loses the focus when it is taken out, even if it is put back.
  const removed = observer.takeRecords().flatMap(({ removedNodes }) => [...removedNodes]);
  stage.remove();
  return isSame && !removed.some((node) => used.some((usedNode) => node.contains(usedNode)));
}

/** @param {Element | Range} target */
function corner(target) {
  const { left, top } = target.getBoundingClientRect();
  return [Math.round(left), Math.round(top)];
}

/** The link to the next page is the same link, wherever that page now begins. @param {Element} node */
const destination = (node) => node.getAttribute("rel") ?? node.getAttribute("href");

/** @param {Node} node @param {Node} main @param {Node} copy @returns {Node} */
function counterpart(node, main, copy) {
  if (node === main || !node.parentNode) return copy;
  const index = [...node.parentNode.childNodes].indexOf(/** @type {ChildNode} */ (node));
  return counterpart(node.parentNode, main, copy).childNodes[index];
}

/** @param {HTMLElement} main @param {HTMLElement} copy */
function copySelection(main, copy) {
  const selection = selectionIn(main);
  if (!selection) return null;
  const range = new Range();
  range.setStart(counterpart(selection.startContainer, main, copy), selection.startOffset);
  range.setEnd(counterpart(selection.endContainer, main, copy), selection.endOffset);
  return range;
}
