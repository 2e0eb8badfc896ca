// Keeps the fleet up to date: it loads again when the log grows, and at intervals for
// what the log does not hold, such as a watcher's lease.

import { asCallError, call, watch } from "./api.js";
import { buildFleet } from "./fleet.js";
import { pause, restAfter, slowAfter } from "./pace.js";
import { route } from "./route.js";

/** @import {CallError} from "./api.js" */
/** @import {Fleet} from "./fleet.js" */
/** @import {ClusterStatus, Gang} from "./types.js" */

const pollInterval = 5000;
const leastRest = 500;

/**
 * What was last loaded. After a failure the fleet stays if it is of the time asked for.
 * Statuses are always of the present. Behind is set while loading is too slow to follow the log.
 * @type {{fleet?: Fleet, at: string, statuses: ClusterStatus[], loaded: number, behind: boolean, error?: CallError}}
 */
export const feed = { at: "", statuses: [], loaded: 0, behind: false };

/** @type {(changed: boolean) => Promise<void>} */
let listener;
let stale = true;
let wake = () => {};
let round = new AbortController();

/** @param {string | undefined} at @param {AbortSignal} cancel */
async function listGangs(at, cancel) {
  /** @type {Gang[]} */
  const gangs = [];
  let pageToken = "";
  do {
    const page = await call("GangService/ListGangs", { at, pageSize: 2000, pageToken }, cancel);
    gangs.push(...page.gangs);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return gangs;
}

/** Listing workloads is costly, so it is done only for the views that show them. */
const needsWorkloads = () => route.color === "workload" || route.open.startsWith("workload/");

/** Whether the route shows something that the fleet was loaded without. */
export const lacksWorkloads = () => needsWorkloads() && !feed.fleet?.workloads;

/** A cancelled load leaves the fleet as it was. @param {AbortSignal} cancel */
async function load(cancel) {
  const { at } = route, asked = Date.now();
  try {
    feed.statuses = (await call("TopologyService/GetStatus", {}, cancel)).clusters;
    if (!at || at !== feed.at || !feed.fleet || lacksWorkloads()) { // the past does not change
      const time = at || undefined;
      const [map, gangs, running] = await Promise.all([
        call("TopologyService/GetMap", { at: time }, cancel), listGangs(time, cancel),
        needsWorkloads() ? call("AuditService/ListWorkloads", { at: time, withNodeNames: true }, cancel) : undefined,
      ]);
      feed.fleet = buildFleet(map.clusters, gangs, running?.workloads, feed.fleet);
    }
    feed.loaded = asked;
    feed.error = undefined;
  } catch (error) {
    if (cancel.aborted) return;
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

/** Gives up the load under way, or the rest after it, and loads at once. */
export function reload() {
  round.abort();
  invalidate();
}

// One load runs at a time.
async function keepLoading() {
  for (;;) {
    stale = false;
    round = new AbortController();
    const { signal } = round, start = performance.now(), before = feed.fleet;
    const overdue = setTimeout(() => {
      feed.behind = true;
      listener(false);
    }, slowAfter);
    await load(signal);
    clearTimeout(overdue);
    if (signal.aborted) continue;
    feed.behind = stale && performance.now() - start >= slowAfter; // the reply may lack what changed meanwhile
    await listener(!before || before !== feed.fleet).catch(reportError);
    await pause(Math.max(leastRest, restAfter(start)), (end) => signal.addEventListener("abort", end));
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

/** Starts loading. Whenever the feed changes, loaded is told whether the fleet may have too. @param {typeof listener} loaded */
export function startFeed(loaded) {
  listener = loaded;
  document.addEventListener("visibilitychange", invalidate);
  keepLoading();
  keepWatching();
}
