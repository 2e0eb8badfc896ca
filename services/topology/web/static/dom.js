// Building and updating the page. Strings only ever become text nodes and attribute values.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Content */

/** @param {Content[]} content */
const nodes = (content) => content.flat(2).flatMap((leaf) => (!leaf ? [] : typeof leaf === "string" ? new Text(leaf) : leaf));

/**
 * Makes an element. It must get no listeners, as show may keep an older twin in its place.
 * @param {string} tag with any classes, as in "span.badge.bad"
 * @param {Record<string, string | number | false | undefined>} attributes
 * @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(key, String(value));
  }
  element.append(...nodes(content));
  return element;
}

/**
 * Makes content the children of parent. It changes only what differs, so focus, scrolling
 * and selected text outlast a live update.
 * @param {Element} parent @param {Content[]} content
 */
export function show(parent, ...content) {
  const fresh = nodes(content);
  fresh.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old instanceof Element && next instanceof Element && old.tagName === next.tagName) update(old, next);
    else if (!old.isEqualNode(next)) old.replaceWith(next);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild?.remove();
}

/** @param {Element} old @param {Element} next */
function update(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name); // the reader opened it
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  show(old, [...next.childNodes]);
}

/**
 * Returns an element of index.html.
 * @template {HTMLElement} T
 * @param {string} id @param {new () => T} type
 */
export function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}
