// The control plane: the store's members, and the plot of reconcile latency.

/** @import { Member, Pulse, Second } from "./api.js" */
import { byId, count, dot, make, sync } from "./dom.js";

const WINDOW_SECONDS = 120;
const [HEIGHT, LEFT, TOP, BOTTOM] = [104, 44, 6, 88];
/** @type {[field: "p99Ms" | "medianMs", tone: string][]} */
const SERIES = [["p99Ms", "unknown"], ["medianMs", "accent"]];

/**
 * Kept here, since a new leader of the controllers or of the store starts with nothing.
 * @type {Map<number, Second>}
 */
const seconds = new Map();

/** @param {Pulse} pulse */
export function showPulse({ server, namespace, members, reconciles }) {
  byId("scope").textContent = `${server} · ${namespace ? `namespace ${namespace}` : "all namespaces"} · read-only`;
  if (members.value) sync(byId("members"), members.value, member);
  else byId("members").replaceChildren(make("p", "faint", members.error));

  for (const second of reconciles.value ?? []) seconds.set(second.time, second);
  // The leader's clock may be ahead of this one.
  const now = Math.max(Date.now() / 1000, ...seconds.keys());
  for (const time of seconds.keys()) if (time < now - WINDOW_SECONDS) seconds.delete(time);
  const shown = [...seconds.values()].sort((a, b) => a.time - b.time);
  const last = shown.at(-1);
  const key = last ? [dot("accent"), `median ${ms(last.medianMs)}`, dot("unknown"), `p99 ${ms(last.p99Ms)}`] : [];
  byId("latency-key").replaceChildren(...key);
  const quiet = make("p", "faint", reconciles.error ?? "No controller has had anything to do for two minutes.");
  byId("latency").replaceChildren(last ? plot(shown, now, byId("latency").clientWidth) : quiet);
}

/** @param {Member} member */
function member({ id, address, role, term, revision }) {
  const state = role === "down" ? address : `revision ${revision}`;
  const tone = { down: "broken", learner: "waiting" }[role] ?? "healthy";
  const row = make("div", "member", dot(tone), `store-${id}`, make(role === "leader" ? "b" : "span", "", role));
  row.append(make("span", "faint", state));
  row.title = `${address}, term ${term}`;
  return row;
}

/** @param {number} amount */
function ms(amount) {
  return amount >= 1000 ? `${Number((amount / 1000).toPrecision(2))} s` : `${Number(amount.toPrecision(2))} ms`;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * The scale is logarithmic, since a burst is a thousand times slower than one pod.
 * @param {Second[]} shown
 * @param {number} now
 * @param {number} width
 */
function plot(shown, now, width) {
  const power = (/** @type {number} */ amount) => Math.log10(Math.max(0.1, amount));
  const low = Math.floor(power(Math.min(...shown.map((second) => second.medianMs))));
  const high = Math.max(low + 1, Math.ceil(power(Math.max(...shown.map((second) => second.p99Ms)))));
  const x = (/** @type {number} */ time) => LEFT + (width - LEFT - 4) * (1 - (now - time) / WINDOW_SECONDS);
  const y = (/** @type {number} */ amount) => BOTTOM - (BOTTOM - TOP) * (power(amount) - low) / (high - low);

  const svg = shape("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Reconcile latency" });
  for (let level = low; level <= high; level++) {
    const at = y(10 ** level);
    svg.append(shape("line", { x1: LEFT, x2: width, y1: at, y2: at }));
    svg.append(shape("text", { x: LEFT - 5, y: at + 3, "text-anchor": "end" }, ms(10 ** level)));
  }
  svg.append(shape("text", { x: LEFT, y: HEIGHT - 2 }, "2 minutes ago"));
  svg.append(shape("text", { x: width, y: HEIGHT - 2, "text-anchor": "end" }, "now"));
  for (const [field, tone] of SERIES) {
    // A line joins only neighbouring seconds: in a gap, nothing was reconciled.
    const step = (/** @type {Second} */ it) => `${seconds.has(it.time - 1) ? "L" : "M"}${x(it.time)} ${y(it[field])}`;
    svg.append(shape("path", { class: tone, d: shown.map(step).join("") }));
    for (const it of shown) {
      const tip = `${count(it.count, "reconcile")}: median ${ms(it.medianMs)}, p99 ${
        ms(it.p99Ms)
      }; slowest in ${it.slowest}`;
      svg.append(shape("circle", { class: tone, cx: x(it.time), cy: y(it[field]), r: 2.2 }, shape("title", {}, tip)));
    }
  }
  return svg;
}
