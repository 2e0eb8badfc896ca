// The devices that DRA drivers publish for a node, and who uses each.

import { h } from "./dom.js";
import { badge, list, row, section } from "./parts.js";
import { taintText, word } from "./text.js";

/** @import {DeviceClaim, NodeDevice} from "./types.js" */

/** @type {Record<string, "good" | "warn">} */
const tones = { free: "good", tainted: "warn", incomplete: "warn" };

/** Gives a section for each driver, those with GPUs first. @param {NodeDevice[]} devices */
export function deviceSections(devices) {
  const byDriver = [...Map.groupBy(devices, (d) => d.driver)];
  /** @param {[string, NodeDevice[]]} entry */
  const hasGpus = ([, own]) => Number(own.some((d) => d.gpu));
  return byDriver.sort((a, b) => hasGpus(b) - hasGpus(a)).map(([driver, own]) => section(`Devices of ${driver}`, list(own, deviceRow)));
}

/** A row opens to show the device's attributes. @param {NodeDevice} d */
function deviceRow(d) {
  const state = word(d.state, "DEVICE_STATE");
  const what = [d.partition ? `part of ${d.gpu || "a GPU"}` : d.product, d.capacity.memory].filter(Boolean).join(" · ");
  const note = [what, ...d.claims.map(userOf), ...d.taints.map(taintText)].filter(Boolean).join("\n");
  const facts = [["pool", d.pool], ...d.claims.map((c) => ["claim", `${c.namespace}/${c.name}`]), ...Object.entries(d.attributes), ...Object.entries(d.capacity)];
  return h("details.device", {},
    h("summary", {}, row({ title: d.name, note, end: badge(tones[state] ?? "", state) })),
    h("ul.labels", {}, facts.map(([name, value]) => h("li", {}, h("span.quiet", {}, `${name} `), value))));
}

/** @param {DeviceClaim} claim */
function userOf({ namespace, name, consumers, adminAccess, consumedCapacity }) {
  const who = consumers.length > 0 ? consumers.map((consumer) => `${namespace}/${consumer}`).join(", ") : `claim ${namespace}/${name}, with no pod`;
  return [`${adminAccess ? "admin access by" : "used by"} ${who}`, ...Object.entries(consumedCapacity).map((share) => share.join(" "))].join(" · ");
}
