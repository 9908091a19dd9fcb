// One object: why, its owner tree, its labels and annotations, and its history.

/** @import { Branch, Change, Detail, Entries, Finding, History, Why } from "./api.js" */
import { byId, count, dot, link, make, sync } from "./dom.js";

const MAX_FIELDS = 12;

/** @param {Detail} detail */
export function showDetail({ present, history }) {
  /** @type {{title: string, source: unknown, render: () => Node[]}[]} */
  const parts = [];
  /** @type {<T>(title: string, source: T, render: (source: T) => Node[]) => number} */
  const add = (title, source, render) => parts.push({ title, source, render: () => render(source) });
  if (present.value) {
    const { why, tree, labels, annotations } = present.value;
    const { kind, name, namespace } = why.chain[0];
    const title = `${kind.toLowerCase()}/${name}${namespace ? ` in ${namespace}` : ""}`;
    if (byId("title").textContent !== title) byId("title").textContent = title;
    add("Why", why, explanation);
    add("Owner tree", tree, (root) => [make("ul", "", branch(root)), ...root.notes.map(note)]);
    if (labels.length) add("Labels", labels, entries);
    if (annotations.length) add("Annotations", annotations, entries);
  } else {
    add("Why", present.error, (error) => [make("p", "", ...prose(error))]);
  }
  if (history?.value) add("History", history.value, changes);
  else if (history && history.error !== present.error) add("History", history.error, (error) => [note(error)]);
  sync(byId("parts"), parts, ({ title, render }) => make("div", "", make("h3", "", title), ...render()));
}

/**
 * Sets what is between backticks as code.
 * @param {string} text
 */
function prose(text) {
  return text.split("`").map((piece, index) => index % 2 ? make("code", "", piece) : piece);
}

/** @param {string} text */
function note(text) {
  return make("p", "faint", ...prose(text));
}

/** @param {Finding} it */
function finding(it) {
  return make("li", "", dot(it.health), link(it), ` ${it.text}`);
}

/** @param {Why} why */
function explanation({ chain, next, notes }) {
  const nested = chain.map((it) => make("ul", "", finding(it))).reduceRight((inner, outer) => {
    outer.firstElementChild?.append(inner);
    return outer;
  });
  const advice = next.map((text, index) => make("p", "", make("b", "", index ? "Or: " : "Next: "), ...prose(text)));
  return [nested, ...advice, ...notes.map(note)];
}

/**
 * @param {Branch} it
 * @returns {HTMLElement}
 */
function branch(it) {
  const item = finding(it);
  item.classList.toggle("asked", it.asked);
  const rest = it.omitted ? [make("li", "faint", `and ${it.omitted} more, none of them less healthy`)] : [];
  if (it.children.length || it.omitted) item.append(make("ul", "", ...it.children.map(branch), ...rest));
  return item;
}

/** @param {Entries} pairs */
function entries(pairs) {
  return [make("dl", "", ...pairs.flatMap(([key, value]) => [make("dt", "", key), make("dd", "", value)]))];
}

/** @param {History} history */
function changes({ changes, omitted, since, withheld }) {
  const older = omitted ? `kelpie history has ${count(omitted, "older change")}. ` : "";
  const reach = `${older}History reaches back to ${new Date(since).toLocaleString()}.`;
  return [...changes.map(change).reverse(), note(withheld ?? ""), note(reach)];
}

/** @param {Change} change */
function change({ action, time, author, fields }) {
  const when = make("span", "faint", time ? `${new Date(time).toLocaleTimeString()} ` : "");
  const lines = action === "created" ? [] : fields.map(({ text }) => text);
  if (lines.length > MAX_FIELDS) lines.splice(MAX_FIELDS, Infinity, `and ${lines.length - MAX_FIELDS} more`);
  const diff = make("div", "fields", ...lines.map((line) => make("div", "", line)));
  return make("div", "", when, `${action} by ${author ?? "somebody"}`, diff);
}
