// What needs attention: a count of each kind of trouble above the map, and a page that lists it.

import { element, h, show } from "./dom.js";
import { feed } from "./feed.js";
import { groupId, isWaiting } from "./fleet.js";
import { fleetNodeRow, gangBadge, heading, list, objectRow, quiet, row } from "./parts.js";
import { href, hrefTo, route } from "./route.js";
import { number, plural } from "./text.js";
import { failedWrites, pendingWrites } from "./writes.js";

/** @import {Content} from "./dom.js" */
/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */
/** @import {ClusterStatus} from "./types.js" */

/**
 * @typedef {object} Concern
 * @property {string} noun
 * @property {string} meaning
 * @property {"warn" | "bad"} tone
 * @property {boolean} [present] it is known only of the present, whatever time the map shows
 * @property {(fleet: Fleet) => number} count
 * @property {(fleet: Fleet, count: number) => Content | Promise<Content>} list
 * @property {(fleet: Fleet) => string[]} [highlighted]
 */

/** @param {(status: ClusterStatus) => number} of */
const total = (of) => feed.statuses.reduce((sum, status) => sum + of(status), 0);

/** @param {Fleet} fleet */
const unavailable = (fleet) => [...fleet.nodes.values()].filter((node) => node.state !== "NODE_STATE_READY");

/** By their value of the route's panel. */
export const concerns = new Map(/** @type {[string, Concern][]} */ ([
  ["gangs", {
    noun: "waiting gang", tone: "warn",
    meaning: "A gang is a group of pods that Isoline places together. These gangs have pods that cannot start yet.",
    count: (fleet) => fleet.gangs.filter(isWaiting).length,
    list: (fleet) => list(fleet.gangs.filter(isWaiting).sort((a, b) => (a.position || Infinity) - (b.position || Infinity) || 0),
      (g) => row({ link: hrefTo(g.id), title: `${g.namespace}/${g.name}`, note: `${g.kind} in ${g.cluster} · ${g.message}`, end: gangBadge(g) })),
  }],
  ["nodes", {
    noun: "unavailable node", tone: "warn",
    meaning: "Nodes that are not Ready, are cordoned, or have a readiness taint.",
    count: (fleet) => unavailable(fleet).length,
    list: (fleet) => list(unavailable(fleet), fleetNodeRow),
    highlighted: (fleet) => unavailable(fleet).map((node) => node.id),
  }],
  ["pending", {
    noun: "pending write", tone: "warn", present: true,
    meaning: "Changes that Isoline wants to make in a cluster, and has not seen there yet.",
    count: () => total((s) => s.pendingWrites),
    list: pendingWrites,
  }],
  ["failed", {
    noun: "failed write", tone: "bad", present: true,
    meaning: "Changes whose last attempt failed. Isoline keeps trying them.",
    count: () => total((s) => s.failingWriteCount),
    list: (_, count) => failedWrites(count),
  }],
  ["stale", {
    noun: "stale cluster", tone: "bad", present: true,
    meaning: "Clusters of which Isoline has no current view. The map shows what it last saw.",
    count: () => total((s) => Number(s.basis.stale)),
    list: () => list(feed.statuses.filter((s) => s.basis.stale), ({ basis }) => row({ link: hrefTo(groupId(basis.cluster)), title: basis.cluster, note: basis.staleReason })),
  }],
  ["problems", {
    noun: "problem", tone: "warn", present: true,
    meaning: "What Isoline found wrong in a cluster, and cannot fix by itself.",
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
    marks: { highlighted: n > 0 && concern.highlighted ? new Set(concern.highlighted(fleet)) : undefined },
    content: [heading(title), quiet(concern.meaning), n > 0 ? await concern.list(fleet, n) : h("p", {}, "There are none.")],
  };
}
