// Building the page. Strings only ever become text nodes and attribute values.

/** @import { Subject } from "./api.js" */

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {...(Node | string)} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...children);
  return element;
}

/** @param {string} tone A health, or `accent`. */
export function dot(tone) {
  const element = make("span", `dot ${tone}`);
  if (tone !== "accent") element.title = tone;
  return element;
}

/**
 * The address at which the page shows an object.
 * @param {string} target As KIND/NAME.
 * @param {string} namespace
 */
export function address(target, namespace) {
  return `#${new URLSearchParams({ target, namespace })}`;
}

/** @param {Subject} subject */
export function link({ kind, group, namespace, name }) {
  const element = make("a", "", `${kind.toLowerCase()}/${name}`);
  element.href = address(`${kind.toLowerCase()}${group.includes(".") ? `.${group}` : ""}/${name}`, namespace);
  return element;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @type {WeakMap<Element, string>} */
const sources = new WeakMap();

/**
 * Gives a parent one child for each item. A child whose item is unchanged stays, with its focus and selection.
 * @template T
 * @param {Element} parent
 * @param {T[]} items
 * @param {(item: T) => Element} render
 */
export function sync(parent, items, render) {
  const old = new Map([...parent.children].map((child) => [sources.get(child), child]));
  const wanted = items.map((item) => {
    const source = JSON.stringify(item);
    const child = old.get(source) ?? render(item);
    old.delete(source);
    sources.set(child, source);
    return child;
  });
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
