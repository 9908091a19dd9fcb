// Problems, workloads, and nodes with their pods.

/** @import { Health, Host, Overview, Pod, Why, Workload } from "./api.js" */
import { address, byId, count, dot, link, make, sync } from "./dom.js";

/** The pods of a node that has few are drawn larger, and the healthy ones among many smaller. */
const [FEW_PODS, MANY_PODS] = [40, 200];

/**
 * @param {Overview} overview
 * @param {boolean} isFiltered
 */
export function showOverview({ pods, nodes, omittedNodes, workloads, omittedWorkloads, problems, notes }, isFiltered) {
  byId("attention").hidden = problems.length === 0;
  sync(byId("problems"), problems, problem);
  sync(byId("workloads"), workloads, workload);
  sync(byId("nodes"), nodes, node);

  /** @type {(shown: number, omitted: number, noun: string, advice: string) => string} */
  const note = (shown, omitted, noun, advice) => {
    if (omitted) return `And ${count(omitted, `more ${noun}`)}, none of them less healthy. The filter finds them.`;
    if (shown) return "";
    return isFiltered ? `No ${noun} matches the filter.` : `No ${noun}s${notes.length ? "." : ` yet. ${advice}`}`;
  };
  const advice = "Try: kubectl create deployment web --image=nginx --replicas=3";
  byId("workloads-note").textContent = note(workloads.length, omittedWorkloads, "workload", advice);
  const nodesNote = note(nodes.length, omittedNodes, "node", "Add one with: kelpie agent --join");
  byId("nodes-note").textContent = [nodesNote, ...notes].join(" ").trim();

  const total = Object.values(pods).reduce((sum, number) => sum + number, 0);
  const shares = Object.entries(pods).flatMap((
    [health, number],
  ) => [dot(health), `${number.toLocaleString("en")} ${health}`]);
  const hosts = nodes.filter(({ name }) => name).length + omittedNodes;
  byId("tally").replaceChildren(`${count(hosts, "node")}, ${count(total, "pod")}`, ...shares);
}

/** @param {Why} why */
function problem({ chain, health }) {
  const [first, cause] = [chain[0], chain[chain.length - 1]];
  const through = chain.length > 1 ? [": ", link(cause)] : [];
  return make("div", "", dot(health), link(first), ...through, ` ${cause.text}`);
}

/** @param {Workload} it */
function workload(it) {
  const name = make("div", "", dot(it.health), link(it), make("span", "faint", ` ${it.namespace}`));
  const bars = make("div", "", bar(it.health, it.available, it.desired, "available"));
  if (it.rolling) bars.append(bar("accent", it.updated, it.desired, "updated"));
  const text = make("div", "faint", it.text);
  text.title = it.text;
  return make("div", "workload", name, bars, make("div", "count", `${it.available} / ${it.desired}`), text);
}

/**
 * @param {Health | "accent"} tone
 * @param {number} actual
 * @param {number} desired
 * @param {string} meaning
 */
function bar(tone, actual, desired, meaning) {
  const filled = make("div", tone);
  filled.style.width = `${Math.min(100, 100 * actual / Math.max(1, desired))}%`;
  const whole = make("div", "bar", filled);
  whole.title = `${actual} of ${desired} ${meaning}`;
  return whole;
}

/** @param {Host} host */
function node({ name, health, text, pods, omitted }) {
  const title = name ? make("a", "", name) : "No node yet";
  if (typeof title !== "string") title.href = address(`node/${name}`, "");
  const cells = make("div", `pods ${pods.length > MANY_PODS ? "many" : pods.length > FEW_PODS ? "" : "few"}`);
  for (const it of pods) cells.append(pod(it));
  const size = make("span", "faint", count(pods.length + omitted, "pod") + (omitted ? `, ${pods.length} shown` : ""));
  return make("div", `node ${health}`, size, title, make("p", "", health === "healthy" ? "" : text), cells);
}

/** @param {Pod} pod */
function pod([namespace, name, health, reason]) {
  const cell = make("a", `${health} ${reason}`);
  cell.href = address(`pod/${name}`, namespace);
  cell.title = `${namespace}/${name}: ${reason}`;
  // The keyboard reaches a pod through its node's or its owner's tree, not through ten thousand stops.
  cell.tabIndex = -1;
  return cell;
}
