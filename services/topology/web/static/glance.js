// What needs attention: a count of each kind of trouble above the map, and a page that lists it.

import { call } from "./api.js";
import { element, h, show } from "./dom.js";
import { feed } from "./feed.js";
import { groupId, isWaiting, nodeId } from "./fleet.js";
import { gangBadge, heading, list, nodeRow, quiet, row } from "./parts.js";
import { href, hrefTo, route } from "./route.js";
import { keyName, moment, number, plural } from "./text.js";

/** @import {Content} from "./dom.js" */
/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */
/** @import {ClusterStatus, Key} from "./types.js" */

/**
 * @typedef {object} Concern
 * @property {string} noun
 * @property {"warn" | "bad"} tone
 * @property {boolean} [present] it is known only of the present, whatever time the map shows
 * @property {(fleet: Fleet) => number} count
 * @property {(fleet: Fleet, count: number) => Content | Promise<Content>} list
 * @property {(fleet: Fleet) => string[]} [lit]
 */

/** @param {(status: ClusterStatus) => number} of */
const total = (of) => feed.statuses.reduce((sum, status) => sum + of(status), 0);

/** @param {Fleet} fleet */
const unavailable = (fleet) => [...fleet.nodes.values()].filter((node) => node.state !== "NODE_STATE_READY");

/** @param {string} cluster @param {Key | undefined} key @param {string} title @param {string} note */
const objectRow = (cluster, key, title, note) =>
  row({ link: key?.kind === "KIND_NODE" ? hrefTo(nodeId(cluster, key.name)) : undefined, title: key ? `${keyName(key)}: ${title}` : title, note: `${cluster} · ${note}` });

/** By their value of the route's panel. */
export const concerns = new Map(/** @type {[string, Concern][]} */ ([
  ["gangs", {
    noun: "waiting gang", tone: "warn",
    count: (fleet) => fleet.gangs.filter(isWaiting).length,
    list: (fleet) => list(fleet.gangs.filter(isWaiting).sort((a, b) => (a.position || Infinity) - (b.position || Infinity) || 0),
      (g) => row({ link: hrefTo(g.id), title: `${g.namespace}/${g.name}`, note: `${g.cluster} · ${g.message}`, end: gangBadge(g) })),
  }],
  ["nodes", {
    noun: "unavailable node", tone: "warn",
    count: (fleet) => unavailable(fleet).length,
    list: (fleet) => list(unavailable(fleet), nodeRow),
    lit: (fleet) => unavailable(fleet).map((node) => node.id),
  }],
  ["pending", {
    noun: "pending write", tone: "warn", present: true,
    count: () => total((s) => s.pendingWrites),
    list: async () => {
      const { clusters } = await call("TopologyService/GetDiff", {});
      return list(clusters.flatMap((diff) => diff.writes.map((w) => ({ ...w, cluster: diff.basis.cluster }))),
        (w) => objectRow(w.cluster, w.target, w.summary, w.waitsFor ? `waits for ${w.waitsFor}` : "being written"),
        "None.", clusters.reduce((sum, diff) => sum + diff.writeCount, 0));
    },
  }],
  ["failed", {
    noun: "failed write", tone: "bad", present: true,
    count: () => total((s) => s.failingWriteCount),
    list: (_, count) => list(feed.statuses.flatMap((s) => s.failingWrites.map((w) => ({ ...w, cluster: s.basis.cluster }))),
      (w) => objectRow(w.cluster, w.failure.target, w.failure.summary, `since ${moment(w.since)} · ${w.failure.error}`), "", count),
  }],
  ["stale", {
    noun: "stale cluster", tone: "bad", present: true,
    count: () => total((s) => Number(s.basis.stale)),
    list: () => list(feed.statuses.filter((s) => s.basis.stale), ({ basis }) => row({ link: hrefTo(groupId(basis.cluster)), title: basis.cluster, note: basis.staleReason })),
  }],
  ["problems", {
    noun: "problem", tone: "warn", present: true,
    count: () => total((s) => s.problemCount),
    list: (_, count) => list(feed.statuses.flatMap((s) => s.problems.map((p) => ({ ...p, cluster: s.basis.cluster }))),
      (p) => objectRow(p.cluster, p.object, p.reason, p.message), "", count),
  }],
]));

/** @param {Concern} concern @param {number} n */
const label = (concern, n) => plural(n, concern.noun) + (concern.present && route.at ? " now" : "");

/** @param {Fleet | undefined} fleet */
export function showGlance(fleet) {
  show(element("glance", HTMLElement), [...concerns].map(([panel, concern]) => {
    const n = fleet && concern.count(fleet);
    return h(`a.${n ? concern.tone : ""}`, { href: href({ panel, q: "" }), "aria-current": route.panel === panel && !route.q && "true" },
      h("strong", {}, n === undefined ? "–" : number(n)), " ", h("span", {}, label(concern, n ?? 0)));
  }));
}

/** @param {Fleet} fleet @param {Concern} concern @returns {Promise<Page>} */
export async function concernPage(fleet, concern) {
  const n = concern.count(fleet), title = `${number(n)} ${label(concern, n)}`;
  return {
    title,
    marks: { lit: n > 0 && concern.lit ? new Set(concern.lit(fleet)) : undefined },
    content: [heading(title), n > 0 ? await concern.list(fleet, n) : quiet("Nothing here needs attention.")],
  };
}
