// The view, as the fragment of the page's address. Every view therefore has a link, and
// none of it is sent to a server.

/**
 * An empty field has its default.
 * @typedef {object} Route
 * @property {string} color "readiness", "gang" or "workload"; free GPUs by default
 * @property {string} at a past time
 * @property {string} q the search
 * @property {string} open the id of what is selected; see fleet.js
 * @property {string} panel "place", or a concern of glance.js
 * @property {string} plan "drain" or "defrag" for what is open; "preempt" or "defrag" for the manifest
 * @property {string} manifest the last one asked about. It outlasts other pages, but only the links to its own have it
 * @property {string} view the camera; see camera.js
 */

/** @type {(keyof Route)[]} */
const fields = ["color", "at", "q", "open", "panel", "plan", "view", "manifest"];

/** A longer manifest is left out of links. */
export const maxLinkedManifest = 16 << 10;

/** @type {Route} */
export const route = parse();

/** @type {(before: Route) => void} */
let listener = () => {};

function parse() {
  const params = new URLSearchParams(location.hash.slice(1));
  const parsed = /** @type {Route} */ (Object.fromEntries(fields.map((field) => [field, params.get(field) ?? ""])));
  return { ...parsed, at: parsed.at.replace(/(T.*) (\d\d:\d\d)$/, "$1+$2") }; // an unescaped + reads as a space
}

/** @param {Route} r */
function format(r) {
  const linked = fields.filter((field) => r[field] && (field !== "manifest" || (r.panel === "place" && r.manifest.length <= maxLinkedManifest)));
  return "#" + linked.map((field) => `${field}=${encodeURIComponent(r[field].toWellFormed()).replace(/%2F|%3A|%2C/g, decodeURIComponent)}`).join("&");
}

/** Returns a link to this view with some changes. Following it leaves the camera to the map. @param {Partial<Route>} changes */
export const href = (changes) => format({ ...route, view: "", ...withoutOldPlan(changes) });

/** A plan is left behind with what it was for. @param {Partial<Route>} changes @returns {Partial<Route>} */
const withoutOldPlan = (changes) => ("open" in changes || "panel" in changes || "manifest" in changes ? { plan: "", ...changes } : changes);

/** Returns a link that selects something. @param {string} id */
export const hrefTo = (id) => href({ open: id, panel: "", q: "" });

/** @param {Route} next */
function arrive(next) {
  const before = { ...route };
  Object.assign(route, next);
  listener(before);
}

/** Changes the view as a link would. @param {Partial<Route>} changes */
export function go(changes) {
  const next = { ...route, ...withoutOldPlan(changes) };
  history.pushState(null, "", format(next));
  arrive(next);
}

/** Changes the view with no step for the Back button. @param {Partial<Route>} changes */
export function adjust(changes) {
  const next = { ...route, ...changes };
  history.replaceState(null, "", format(next));
  arrive(next);
}

/** @param {(before: Route) => void} changed */
export function onRoute(changed) {
  listener = changed;
  // Unlike hashchange, popstate comes at once. In between, adjust would put the old route back in the address.
  addEventListener("popstate", () => {
    const next = parse();
    arrive({ ...next, manifest: next.manifest || route.manifest });
  });
}
