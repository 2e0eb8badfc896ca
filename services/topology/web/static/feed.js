// Keeps the fleet up to date: it loads again when the log grows, and at intervals for
// what the log does not hold, such as a watcher's lease.

import { asCallError, call, watch } from "./api.js";
import { buildFleet } from "./fleet.js";
import { route } from "./route.js";

/** @import {CallError} from "./api.js" */
/** @import {Fleet} from "./fleet.js" */
/** @import {ClusterStatus, Gang} from "./types.js" */

const pollInterval = 5000;
const leastRest = 500;

/**
 * What was last loaded. After a failure the fleet stays if it is of the time asked for.
 * Statuses are always of the present.
 * @type {{fleet?: Fleet, at: string, statuses: ClusterStatus[], loaded: number, error?: CallError}}
 */
export const feed = { at: "", statuses: [], loaded: 0 };

/** @type {(changed: boolean) => Promise<void>} */
let listener;
let stale = true;
let wake = () => {};
let hurry = () => {};

/** @param {number} millis @param {(end: () => void) => void} [interruptWith] @returns {Promise<void>} */
const pause = (millis, interruptWith) =>
  new Promise((end) => {
    setTimeout(end, millis);
    interruptWith?.(end);
  });

/** @param {string | undefined} at */
async function listGangs(at) {
  /** @type {Gang[]} */
  const gangs = [];
  let pageToken = "";
  do {
    const page = await call("GangService/ListGangs", { at, pageSize: 2000, pageToken });
    gangs.push(...page.gangs);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return gangs;
}

/** Listing workloads is costly, so it is done only for the views that show them. */
const needsWorkloads = () => route.color === "workload" || route.open.startsWith("workload/");

/** Whether the route shows something that the fleet was loaded without. */
export const lacksWorkloads = () => needsWorkloads() && !feed.fleet?.workloads;

async function load() {
  const { at } = route;
  try {
    feed.statuses = (await call("TopologyService/GetStatus", {})).clusters;
    if (!at || at !== feed.at || !feed.fleet || lacksWorkloads()) { // the past does not change
      const time = at || undefined;
      const [map, gangs, running] = await Promise.all([
        call("TopologyService/GetMap", { at: time }), listGangs(time),
        needsWorkloads() ? call("AuditService/ListWorkloads", { at: time, withNodeNames: true }) : undefined,
      ]);
      feed.fleet = buildFleet(map.clusters, gangs, running?.workloads, feed.fleet);
    }
    feed.loaded = Date.now();
    feed.error = undefined;
  } catch (error) {
    feed.error = asCallError(error);
    if (at !== feed.at || needsToken()) feed.fleet = undefined;
    if (needsToken()) feed.statuses = [];
  }
  feed.at = at;
}

export const needsToken = () => feed.error?.code === "unauthenticated" || feed.error?.code === "permission_denied";

function invalidate() {
  stale = true;
  wake();
}

/** Loads at once, or as soon as the load under way has ended. */
export function reload() {
  hurry();
  invalidate();
}

// One load runs at a time. Loads of the present take at most a quarter of the time.
async function keepLoading() {
  for (;;) {
    stale = false;
    const start = performance.now(), before = feed.fleet;
    await load();
    await listener(!before || before !== feed.fleet).catch(reportError);
    if (route.at === feed.at) await pause(Math.max(leastRest, 3 * (performance.now() - start)), (end) => (hurry = end));
    do {
      if (!stale) await pause(pollInterval, (end) => (wake = end));
    } while (!stale && (document.hidden || needsToken()));
  }
}

// A hidden tab gives up its stream, as a browser allows only six connections to a host.
async function keepWatching() {
  for (; ; await pause(1000)) {
    if (document.hidden || route.at || feed.error) continue;
    const stream = new AbortController();
    document.addEventListener("visibilitychange", () => stream.abort(), { signal: stream.signal });
    await watch(() => (route.at ? stream.abort() : invalidate()), stream.signal);
    stream.abort();
    invalidate();
  }
}

/** Starts loading. After each attempt, loaded is told whether the fleet may have changed. @param {typeof listener} loaded */
export function startFeed(loaded) {
  listener = loaded;
  document.addEventListener("visibilitychange", invalidate);
  keepLoading();
  keepWatching();
}
