// Starts the three loops that keep the page current, and reads the search box and the address.

/** @import { Overview, Pulse } from "./api.js" */
import { poll } from "./api.js";
import { showDetail } from "./detail.js";
import { address, byId } from "./dom.js";
import { showOverview } from "./overview.js";
import { showPulse } from "./pulse.js";

const search = /** @type {HTMLInputElement} */ (byId("search"));
const troubles = { server: "", cluster: "" };
let [seen, home] = ["", "default"];

/** @param {string} trouble */
function report(trouble) {
  troubles.server = trouble;
  byId("trouble").textContent = troubles.server || troubles.cluster;
  byId("trouble").hidden = !byId("trouble").textContent;
}

/** The object that the search box names, if it does. */
function typedObject() {
  const [, target, namespace] = search.value.trim().match(/^([^\s/]+\/\S+)(?:\s+-n\s*(\S+))?$/) ?? [];
  return target ? address(target, namespace ?? home) : null;
}

function filter() {
  return search.value.trim().split(/\s/)[0].split("/").at(-1)?.toLowerCase() ?? "";
}

const refreshOverview = poll(
  250,
  () => `overview?${new URLSearchParams({ seen, filter: filter() })}`,
  (/** @type {Overview} */ overview) => {
    seen = overview.stamp;
    showOverview(overview, filter() !== "");
  },
  report,
);

poll(
  1000,
  () => "pulse",
  (/** @type {Pulse} */ pulse) => {
    home = pulse.home;
    troubles.cluster = pulse.trouble ? `This is the last known state: ${pulse.trouble}` : "";
    showPulse(pulse);
  },
  report,
);

const opened = () => new URLSearchParams(location.hash.slice(1));
const refreshDetail = poll(1000, () => opened().has("target") ? `object?${opened()}` : null, showDetail, report);

function open() {
  const target = opened().get("target");
  byId("detail").hidden = target === null;
  byId("title").textContent = target;
  byId("parts").replaceChildren();
  refreshDetail();
}

search.addEventListener("input", () => {
  seen = "";
  refreshOverview();
});
search.addEventListener("keydown", (event) => {
  if (event.key === "Enter") location.hash = typedObject() ?? location.hash;
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") location.hash = "";
});
addEventListener("hashchange", open);
open();
