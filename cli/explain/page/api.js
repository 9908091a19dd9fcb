// What the server sends, and how the page keeps asking for it.

/**
 * @typedef {"healthy" | "unknown" | "waiting" | "broken"} Health
 * @typedef {{kind: string, group: string, namespace: string, name: string}} Subject
 * @typedef {Subject & {health: Health, text: string}} Finding
 * @typedef {{health: Health, chain: Finding[], next: string[], notes: string[]}} Why
 * @typedef {Finding & {asked: boolean, children: Branch[], omitted: number}} Branch
 * @typedef {{action: string, time: string | null, author: string | null, fields: {text: string}[]}} Change
 * @typedef {{changes: Change[], omitted: number, since: string, withheld: string | null}} History
 * @typedef {[key: string, value: string][]} Entries
 * @typedef {{why: Why, tree: Branch & {notes: string[]}, labels: Entries, annotations: Entries}} Present
 * @typedef {{present: Part<Present>, history?: Part<History>}} Detail
 * @typedef {[namespace: string, name: string, health: Health, reason: string]} Pod
 * @typedef {{name: string, health: Health, text: string, pods: Pod[], omitted: number}} Host
 * @typedef {Finding & {desired: number, current: number, available: number, updated: number, rolling: boolean}} Workload
 * @typedef {{id: number, address: string, role: string, term: number, revision: number}} Member
 * @typedef {{time: number, count: number, medianMs: number, p99Ms: number, slowest: string}} Second
 */

/**
 * @template T
 * @typedef {{value: T, error?: undefined} | {value?: undefined, error: string}} Part
 */

/**
 * @typedef {object} Overview
 * @property {string} stamp
 * @property {Partial<Record<Health, number>>} pods
 * @property {Host[]} nodes
 * @property {number} omittedNodes
 * @property {Workload[]} workloads
 * @property {number} omittedWorkloads
 * @property {Why[]} problems
 * @property {string[]} notes
 */

/**
 * @typedef {object} Pulse
 * @property {string} server
 * @property {string} namespace Empty for all.
 * @property {string} home The namespace of an object that is typed without one.
 * @property {string | null} trouble
 * @property {Part<Member[]>} members
 * @property {Part<Second[]>} reconciles
 */

const TIMEOUT_MS = 60_000;
/** The pause after an answer is at least this many times what it took, so a large cluster is shown less often. */
const REST_FACTOR = 2;
const MAX_PAUSE_MS = 3000;

/**
 * Asks again and again while the page is visible.
 * @template T
 * @param {number} pauseMs
 * @param {() => string | null} url Null while there is nothing to ask.
 * @param {(answer: T) => void} show Not called for an answer that says "no change", or whose question is out of date.
 * @param {(trouble: string) => void} report Given an empty string when all is well.
 * @returns {() => void} Asks at once.
 */
export function poll(pauseMs, url, show, report) {
  let wake = () => {};
  let isWanted = false;
  const ask = async () => {
    const asked = document.hidden ? null : url();
    if (asked === null) return;
    const reply = await fetch(asked, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!reply.ok) return report(await reply.text());
    const answer = reply.status === 204 ? null : await reply.json();
    if (answer !== null && asked === url()) show(answer);
    report("");
  };
  (async () => {
    for (;;) {
      const began = performance.now();
      isWanted = false;
      await ask()
        // Chromium aborts requests whenever an interface of the machine changes, as one does for every pod.
        .catch((error) => error instanceof TypeError ? ask() : Promise.reject(error))
        .catch((error) => report(`kelpie dashboard does not answer; is it still running? (${error.message})`));
      const pause = Math.min(MAX_PAUSE_MS, Math.max(pauseMs, REST_FACTOR * (performance.now() - began)));
      await new Promise((resolve) => {
        wake = () => resolve(null);
        setTimeout(wake, isWanted ? 0 : pause);
      });
    }
  })();
  return () => {
    isWanted = true;
    wake();
  };
}
