// The panel's page on one node.

import { call } from "./api.js";
import { deviceSections } from "./devices.js";
import { h } from "./dom.js";
import { nodeId } from "./fleet.js";
import { historySection } from "./history.js";
import { causeText } from "./looks.js";
import { badge, failure, freeCapacity, gangRow, heading, list, overlaySections, planLinks, quiet, row, section, workloadRow } from "./parts.js";
import { href, route } from "./route.js";
import { bytes, cores, count, moment, taintText, word } from "./text.js";
import { failedWritesTo } from "./writes.js";

/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */
/** @import {NodePod, NodeVolume, Verdict} from "./types.js" */

/** @param {Fleet} fleet @param {string} cluster @param {string} name @returns {Promise<Page>} */
export async function nodePage(fleet, cluster, name) {
  const node = fleet.nodes.get(nodeId(cluster, name)), at = route.at || undefined;
  const history = historySection(cluster, { object: { kind: "KIND_NODE", name } }, { gone: !node });
  if (!node) return { title: name, content: [heading(name), quiet(`${cluster} has no such node at this time.`), await history] };

  const [detail, rules] = await Promise.all([
    call("TopologyService/GetNode", { cluster, name, at }),
    call("ReadinessService/GetReadiness", { cluster, node: name, at }).then((r) => list(r.nodes[0].rules, ruleRow, "No rule applies to this node."), failure),
  ]);
  const { devices, labels, taints, usage } = detail.node;
  const states = node.causes.map((cause) => badge(cause.state === "NODE_STATE_NOT_READY" ? "bad" : "warn", causeText(cause)));
  return {
    title: name,
    marks: { outlined: [node.id] },
    subject: [node.id],
    content: [
      heading(name, node.parent, states.length > 0 ? states : badge("good", "ready")),
      failedWritesTo(cluster, "KIND_NODE", name),
      freeCapacity({ ...usage, unavailableGpus: 0 }),
      usage.unavailableGpus > 0 && quiet("It takes no new pods, so its GPUs do not count as free in its domain."),
      planLinks(["drain", "Preview a drain"]),
      deviceSections(devices),
      overlaySections(node.overlays),
      section("Readiness rules", rules),
      taints.length > 0 && section("Taints", h("ul.labels", {}, taints.map((t) => h("li", {}, taintText(t))))),
      node.gangs.length > 0 && section("Gangs", list(node.gangs, gangRow)),
      node.workloads.length > 0 && section("Workloads", list(node.workloads, workloadRow)),
      section("Pods", list(detail.pods, podRow, "No pod runs here.")),
      section("Volumes", list(detail.volumes, volumeRow, "No persistent volume is on this node.")),
      fold(count(Object.keys(labels).length, "label"), Object.entries(labels).map(labelLink)),
      fold(count(detail.conditions.length, "condition"), detail.conditions.map((c) => h("li", {}, h("span.quiet", {}, `${c.type} `), c.status))),
      await history,
    ],
  };
}

/** @param {string} title @param {HTMLElement[]} items */
const fold = (title, items) => h("details", {}, h("summary", {}, title), h("ul.labels", {}, items));

/** @param {Verdict} v */
function ruleRow(v) {
  const state = word(v.state, "READINESS_STATE");
  const unmet = state === "waiting" ? v.conditions.filter((c) => !c.met) : [];
  const notes = [
    ...unmet.map((c) => `${c.condition.type} is ${c.current?.status ?? "missing"}, needs ${c.condition.requiredStatus}`),
    v.since && `since ${moment(v.since)}`, v.dryRun && "dry run", v.pendingWrite && `pending write: ${v.pendingWrite}`,
  ];
  return row({ title: v.rule, note: notes.filter(Boolean).join("\n"), end: badge(state === "waiting" ? "warn" : state === "leaving" ? "" : "good", state) });
}

/** @param {NodePod} p */
function podRow(p) {
  const note = [p.gpus > 0 && count(p.gpus, "GPU"), `${cores(p.cpuMillis)} CPU`, bytes(p.memoryBytes)].filter(Boolean).join(" · ");
  return row({ title: `${p.namespace}/${p.name}`, note, end: p.phase === "POD_PHASE_PENDING" && badge("", "pending") });
}

/** @param {NodeVolume} v */
function volumeRow(v) {
  const note = [bytes(v.capacityBytes), v.storageClass, v.claim || v.phase].filter(Boolean).join(" · ");
  return row({ title: v.name, note, end: [v.local && badge("", "local"), v.attached && badge("", "attached"), v.inUse && badge("good", "in use")] });
}

/** @param {[string, string]} label */
const labelLink = ([key, value]) =>
  h("li", {}, h("a", { href: href({ q: `${key}=${value}` }), title: "Find the nodes with this label" }, h("span.quiet", {}, `${key}=`), value));
