// How a node looks in each mode. No look differs from another by colour alone: there is
// always a level, a sign or a letter as well.

import { h } from "./dom.js";
import { largerFirst, nodeId } from "./fleet.js";
import { count, plural, word } from "./text.js";

/** @import {Fleet, FleetNode} from "./fleet.js" */
/** @import {NodeStateCause, Pod} from "./types.js" */

/**
 * @typedef {object} Look
 * @property {string} tone names colours of theme.css
 * @property {number} level how much of the tile has that tone, from the bottom, from 0 to 1
 * @property {string} text
 * @property {"bang" | "cross" | "dash" | "dot"} [sign] drawn in place of text, at any size
 */

/** @typedef {{name: string, look: (node: FleetNode) => Look, legend: (fleet: Fleet) => [Look, string][]}} Mode */

const gangTones = 8;
const marksInLegend = 5;

/** @type {Record<string, Look>} */
const unavailable = {
  NODE_STATE_HELD: { tone: "warn", level: 1, text: "!", sign: "bang" },
  NODE_STATE_NOT_READY: { tone: "bad", level: 1, text: "×", sign: "cross" },
  NODE_STATE_CORDONED: { tone: "off", level: 1, text: "–", sign: "dash" },
};
/** @type {Look} */
const blank = { tone: "tile", level: 0, text: "" };
/** @type {Look} */
const noGpus = { ...blank, text: "·", sign: "dot" };
/** @type {Look} */
const ready = { tone: "calm", level: 1, text: "" };

/** @param {number} free @param {number} of @returns {Look} */
const freeLook = (free, of) => ({ tone: "free", level: free / of, text: free > 0 ? String(free) : "" });

/** What a placement or a plan does to a node. @satisfies {Record<string, Look>} */
export const planLooks = {
  landing: { tone: "accent", level: 1, text: "#" },
  losing: { tone: "bad", level: 1, text: "−" },
  gaining: { tone: "free", level: 1, text: "+" },
  drained: { tone: "off", level: 1, text: "" },
};

/** Returns the looks of the nodes that some pods would take, by id. @param {string} cluster @param {Pod[]} pods @returns {Map<string, Look>} */
export const landingLooks = (cluster, pods) =>
  new Map([...Map.groupBy(pods, (pod) => nodeId(cluster, pod.node))].map(([id, own]) => [id, { ...planLooks.landing, text: own.length > 1 ? `×${own.length}` : `#${own[0].rank}` }]));

/** Gangs and workloads are lettered A to Z, then A2 and so on. @param {{mark: number}} item @returns {Look} */
export function markLook({ mark }) {
  if (mark < 0) return blank;
  return { tone: `gang-${mark % gangTones}`, level: 1, text: String.fromCharCode(65 + (mark % 26)) + (mark < 26 ? "" : Math.floor(mark / 26) + 1) };
}

/**
 * Returns the looks of the nodes of a gang or a workload, by id. An unavailable node still shows as one.
 * @param {Fleet} fleet @param {{cluster: string, nodes: string[], mark: number}} item @returns {Map<string, Look>}
 */
export function memberLooks(fleet, item) {
  const member = { ...markLook(item), tone: "accent" }; // its own colour may be that of a free node
  return new Map(item.nodes.map((name) => nodeId(item.cluster, name)).map((id) => [id, unavailable[fleet.nodes.get(id)?.state ?? ""] ?? member]));
}

/** @type {[Look, string][]} */
const unavailableLegend = [[unavailable.NODE_STATE_HELD, "Readiness taint"], [unavailable.NODE_STATE_NOT_READY, "Not ready"], [unavailable.NODE_STATE_CORDONED, "Cordoned"]];

/** The modes, by their value in the route. @type {Map<string, Mode>} */
export const modes = new Map([
  ["", {
    name: "Free GPUs",
    look: (node) => unavailable[node.state] ?? (node.gpus > 0 ? freeLook(node.freeGpus, node.gpus) : noGpus),
    legend: () => [[{ ...freeLook(1, 1), text: "" }, "All free"], [{ ...freeLook(1, 2), text: "" }, "Some free"], [blank, "Full"], [noGpus, "No GPUs"], ...unavailableLegend],
  }],
  ["readiness", {
    name: "Readiness",
    look: (node) => unavailable[node.state] ?? ready,
    legend: () => [[ready, "Ready"], ...unavailableLegend],
  }],
  ["gang", {
    name: "Gangs",
    look: (node) => firstOf(node.gangs),
    legend: (fleet) => markLegend(fleet.gangs.toSorted((a, b) => b.nodes.length - a.nodes.length), "No gang"),
  }],
  ["workload", {
    name: "Workloads",
    look: (node) => firstOf(mainWorkloads(node)),
    legend: (fleet) => markLegend(fleet.workloads?.toSorted(largerFirst) ?? [], "No workload"),
  }],
]);

/** On a node with GPUs, only the workloads that use some count. @param {FleetNode} node */
const mainWorkloads = (node) => node.workloads.filter((workload) => workload.gpus > 0 || node.gpus === 0);

/** @param {{mark: number}[]} items @returns {Look} */
const firstOf = (items) => (items.length === 0 ? blank : { ...markLook(items[0]), ...(items.length > 1 && { text: `${markLook(items[0]).text}+` }) });

/** @param {{mark: number, kind: string, name: string}[]} items @param {string} none @returns {[Look, string][]} */
function markLegend(items, none) {
  const first = items.filter((item) => item.mark >= 0).slice(0, marksInLegend);
  /** @param {typeof first[0]} item */
  const title = (item) => (first.some((other) => other !== item && other.name === item.name) ? `${item.name} (${item.kind})` : item.name);
  return [...first.map((item) => /** @type {[Look, string]} */ ([markLook(item), title(item)])), [blank, none]];
}

/** An unknown mode is the default. @param {string} color */
export const modeOf = (color) => /** @type {Mode} */ (modes.get(color) ?? modes.get(""));

/** Shows a look in the page, beside words that say the same. @param {Look} look */
export const swatch = (look) => h(`span.swatch.${look.tone}.${look.level === 1 ? "whole" : look.level > 0 ? "part" : ""}`, { "aria-hidden": "true" }, look.text);

/** Says why a node takes no new pods. @param {NodeStateCause} cause */
export function causeText({ state, taint, rules }) {
  if (state !== "NODE_STATE_HELD") return word(state, "NODE_STATE");
  return rules.length > 0 ? `tainted by ${plural(rules.length, "rule")} ${rules.join(" and ")}` : `tainted ${taint} (no rule)`;
}

/** Says in words all that any mode shows. @param {FleetNode} node */
export function describe(node) {
  const gpus = node.gpus > 0 ? `${node.freeGpus} of ${count(node.gpus, "GPU")} free` : "no GPUs";
  const workloads = mainWorkloads(node).slice(0, marksInLegend).map((workload) => `runs ${workload.name}`);
  const states = node.causes.length > 0 ? node.causes.map(causeText) : ["ready"];
  return [gpus, ...states, ...node.gangs.map((gang) => `gang ${gang.name}`), ...workloads].join(", ");
}
