// The pieces that the panel's pages are made of.

import { asCallError } from "./api.js";
import { h } from "./dom.js";
import { groupId, isWaiting, nodeId, pathTo, usableGpus } from "./fleet.js";
import { describe, markLook, modeOf, swatch } from "./looks.js";
import { href, hrefTo, route } from "./route.js";
import { bytes, cores, count, keyName, number, word } from "./text.js";

/** @import {Content} from "./dom.js" */
/** @import {FleetGang, FleetNode, FleetWorkload, Group} from "./fleet.js" */
/** @import {Marks} from "./paint.js" */
/** @import {Key, Shortfall, Usage} from "./types.js" */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {Content[]} content
 * @property {Marks} [marks]
 * @property {string[]} [subject] the ids to bring into sight when the page is opened
 * @property {Promise<Page>} [complete] replaces this page, which has only what was known at once
 */

const firstRows = 200;
let maxRows = firstRows;

/** Makes the lists of the page on show twice as long. */
export const wantMoreRows = () => (maxRows *= 2);

export const resetRows = () => (maxRows = firstRows);

/** @param {string} title @param {Content[]} content */
export const section = (title, ...content) => h("section", {}, h("h3", {}, title), ...content);

/** @param {string} text */
export const quiet = (text) => h("p.quiet", {}, text);

/** @param {"good" | "warn" | "bad" | ""} tone @param {string} text */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/** @param {"good" | "warn" | "bad"} tone @param {string} title @param {string} text */
export const callout = (tone, title, text) => h(`div.callout.${tone}`, {}, h("strong", {}, title), h("p", {}, text));

/** Shows a failure in place of a part of a page. The panel then keeps trying. @param {unknown} error */
export const failure = (error) => h("div.failure", {}, callout("bad", "This could not be loaded", asCallError(error).message));

/** @param {string} title @param {Group} [within] @param {Content[]} beside */
export function heading(title, within, ...beside) {
  const crumbs = [h("a", { href: hrefTo("") }, "Fleet"), ...pathTo(within).map((group) => h("a", { href: hrefTo(group.id) }, group.name))];
  return h("div.heading", {}, h("nav.crumbs", { "aria-label": "Path" }, crumbs), h("div", {}, h("h2", {}, title), ...beside));
}

/**
 * Lists the first items, with a button for more. Total counts those that the service left out too.
 * @template T
 * @param {T[]} items @param {(item: T) => HTMLElement} render @param {string} [empty] said if there are none
 */
export function list(items, render, empty = "", total = items.length) {
  if (total === 0) return quiet(empty);
  const shown = items.slice(0, maxRows), next = Math.min(items.length - shown.length, maxRows);
  const rest = h("li.rest", {},
    next > 0 && h("button.more", { type: "button" }, `Show ${number(next)} more`),
    h("span.quiet", {}, `${number(shown.length)} of ${number(total)} shown`, next === 0 && ". The service lists no more."));
  return h("ul.rows", {}, shown.map((item) => h("li", {}, render(item))), total > shown.length && rest);
}

/** @param {{link?: string, lead?: Content, title: string, note?: string, end?: Content}} parts */
export const row = ({ link, lead, title, note, end }) =>
  h(link ? "a.row" : "div.row", { href: link }, lead, h("span.words", {}, h("span.title", {}, title), note && h("span.quiet", {}, note)), end);

/** Says something of an object, with a link if the map has a page for it. @param {string} cluster @param {Key | undefined} key @param {string} text @param {string} note */
export function objectRow(cluster, key, text, note) {
  const id = key?.kind === "KIND_NODE" ? nodeId(cluster, key.name) : key?.kind === "KIND_HYPER_NODE" && groupId(cluster, key);
  return row({ link: id ? hrefTo(id) : undefined, title: key ? `${keyName(key)}: ${text}` : text, note, end: badge("", cluster) });
}

/** @param {number} free @param {number} of @param {string} label */
const meter = (free, of, label) => h("progress", { value: free, max: of || 1, "aria-label": label });

/** @param {Pick<Usage, "gpus" | "freeGpus" | "unavailableGpus" | "cpuMillis" | "freeCpuMillis" | "memoryBytes" | "freeMemoryBytes">} u */
export function freeCapacity(u) {
  /** @param {string} name @param {string | number} free @param {string | number} of @param {(n: number) => string} format */
  const line = (name, free, of, format) =>
    h("div", {}, h("span", {}, name), meter(Number(free), Number(of), `Free ${name}`), h("span.figure", {}, format(Number(free)), h("span.quiet", {}, ` of ${format(Number(of))}`)));
  return section("Free", h("div.capacity", {},
    u.gpus > 0 && line("GPUs", usableGpus(u), u.gpus, number),
    line("CPUs", u.freeCpuMillis, u.cpuMillis, cores),
    line("Memory", u.freeMemoryBytes, u.memoryBytes, bytes)),
  u.unavailableGpus > 0 && quiet(`Not counted: ${count(u.unavailableGpus, "GPU")} on nodes that take no new pods.`));
}

/** @param {Group} group @param {string} [where] for a list that spans clusters */
export function groupRow({ id, name, usage, basis }, where) {
  const size = count(usage.nodes, "node") + (usage.heldNodes > 0 ? `, ${number(usage.heldNodes)} with a readiness taint` : "");
  const note = where ? `${size}\n${where}` : size;
  const free = usage.gpus > 0 && h("span.gauge", {}, h("span", {}, `${number(usableGpus(usage))} free`), meter(usableGpus(usage), usage.gpus, "Free GPUs"));
  return row({ link: hrefTo(id), title: name, note, end: [basis?.stale && badge("warn", "stale"), free] });
}

/** Gives a section for each level. @param {Group[]} overlays */
export const overlaySections = (overlays) => [...Map.groupBy(overlays, (group) => group.level)].map(([level, groups]) => section(level, list(groups, groupRow)));

/** @param {FleetNode} node @param {Content} [end] */
export const nodeRow = (node, end) => row({ link: hrefTo(node.id), lead: swatch(modeOf(route.color).look(node)), title: node.name, note: describe(node), end });

/** Names the node's cluster too, for a list that spans clusters. @param {FleetNode} node */
export const fleetNodeRow = (node) => nodeRow(node, badge("", node.cluster));

/** @param {FleetGang} gang */
export function gangBadge(gang) {
  const state = word(gang.state, "GANG_STATE");
  return badge(state === "stranded" || state === "invalid" ? "bad" : isWaiting(gang) ? "warn" : "good", state);
}

/** @param {FleetGang} gang */
export const gangRow = (gang) =>
  row({ link: hrefTo(gang.id), lead: swatch(markLook(gang)), title: `${gang.namespace}/${gang.name}`, note: `${gang.kind} of ${count(gang.size, "pod")} in ${gang.cluster}`, end: gangBadge(gang) });

/** @param {FleetWorkload} w */
export const workloadRow = (w) =>
  row({ link: hrefTo(w.id), lead: swatch(markLook(w)), title: `${w.namespace}/${w.name}`, note: `${w.kind} of ${count(w.pods, "pod")} in ${w.cluster}`, end: w.gpus > 0 && h("span.quiet", {}, count(w.gpus, "GPU")) });

/** Offers plans, each as its value in the route and its title. @param {[string, string][]} plans */
export const planLinks = (...plans) => h("div.actions", {}, plans.map(([plan, title]) => h("a.button.plan", { href: href({ plan }) }, title)));

/** @param {{warnings: string[], notEvaluated: string[]}} answer */
export const remarks = (answer) => [...answer.warnings.map((warning) => quiet(`Warning: ${warning}`)), ...answer.notEvaluated.map((rule) => quiet(`Not evaluated: ${rule}`))];

/** @param {string} cluster @param {Shortfall[]} all */
export const shortfalls = (cluster, all) =>
  list(all, (s) => h("a.shortfall", { href: hrefTo(groupId(cluster, s.domain)) },
    h("span.row", {}, h("span.words.title", {}, s.domain ? s.domain.path || s.domain.value : cluster), h("span.gauge", {}, h("span", {}, `${number(s.fits)} of ${count(s.need, "pod")} fit`), meter(s.fits, s.need, "Pods that fit"))),
    s.causes.map((c) => h("span.quiet", {}, `${count(c.nodes, "node")}: ${c.cause.message}`))));

/** Returns the marks of some shortfalls. @param {string} cluster @param {Shortfall[]} all @returns {[string, string][]} */
export const shortMarks = (cluster, all) => all.map((s) => [groupId(cluster, s.domain), `${s.fits} of ${s.need}`]);
