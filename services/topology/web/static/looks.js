// How a node looks in each mode. No look differs from another by colour alone: there is
// always a level, a sign or a letter as well.

import { h } from "./dom.js";
import { count, word } from "./text.js";

/** @import {Fleet, FleetGang, FleetNode} from "./fleet.js" */

/**
 * @typedef {object} Look
 * @property {string} tone names colours of theme.css
 * @property {number} level how much of the tile has that tone, from the bottom, from 0 to 1
 * @property {string} text
 * @property {"bang" | "cross" | "dash" | "dot"} [sign] drawn in place of text, at any size
 */

/** @typedef {{name: string, look: (node: FleetNode) => Look, legend: (fleet: Fleet) => [Look, string][]}} Mode */

const gangTones = 8;
const gangsInLegend = 5;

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

/** Gangs are lettered A to Z, then A2 and so on. @param {FleetGang} gang @returns {Look} */
export function gangLook({ mark }) {
  if (mark < 0) return blank;
  return { tone: `gang-${mark % gangTones}`, level: 1, text: String.fromCharCode(65 + (mark % 26)) + (mark < 26 ? "" : Math.floor(mark / 26) + 1) };
}

/** @type {[Look, string][]} */
const unavailableLegend = [[unavailable.NODE_STATE_HELD, "Held by a rule"], [unavailable.NODE_STATE_NOT_READY, "Not ready"], [unavailable.NODE_STATE_CORDONED, "Cordoned"]];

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
    look: ({ gangs }) => (gangs.length === 0 ? blank : { ...gangLook(gangs[0]), ...(gangs.length > 1 && { text: `${gangLook(gangs[0]).text}+` }) }),
    legend: gangLegend,
  }],
]);

/** @param {Fleet} fleet @returns {[Look, string][]} */
function gangLegend(fleet) {
  const largest = fleet.gangs.filter((gang) => gang.mark >= 0).sort((a, b) => b.nodes.length - a.nodes.length).slice(0, gangsInLegend);
  return [...largest.map((gang) => /** @type {[Look, string]} */ ([gangLook(gang), gang.name])), [blank, "No gang"]];
}

/** An unknown mode is the default. @param {string} color */
export const modeOf = (color) => /** @type {Mode} */ (modes.get(color) ?? modes.get(""));

/** Shows a look in the page, beside words that say the same. @param {Look} look */
export const swatch = (look) => h(`span.swatch.${look.tone}.${look.level === 1 ? "whole" : look.level > 0 ? "part" : ""}`, { "aria-hidden": "true" }, look.text);

/** Says in words all that any mode shows. @param {FleetNode} node */
export function describe(node) {
  const gpus = node.gpus > 0 ? `${node.freeGpus} of ${count(node.gpus, "GPU")} free` : "no GPUs";
  return [gpus, word(node.state, "NODE_STATE"), ...node.gangs.map((gang) => `gang ${gang.name}`)].join(", ");
}
