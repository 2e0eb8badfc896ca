// The panel's page on a plan: whom it evicts, where they go, and where a manifest is then placed.
// A plan is only drawn. Nothing here changes a cluster.

import { asCallError, call } from "./api.js";
import { h } from "./dom.js";
import { findGroup, nodeId, nodesUnder } from "./fleet.js";
import { podRow } from "./gang.js";
import { landingLooks, planLooks, swatch } from "./looks.js";
import { badge, callout, list, quiet, remarks, row, section } from "./parts.js";
import { href, route } from "./route.js";
import { count, moment, number } from "./text.js";

/** @import {Fleet} from "./fleet.js" */
/** @import {Look} from "./looks.js" */
/** @import {Page} from "./parts.js" */
/** @import {Marks} from "./paint.js" */
/** @import {Eviction, Plan, Victim} from "./types.js" */

/** @typedef {{title: string, method: "PlanService/PlanPreemption" | "PlanService/PlanDefragmentation" | "PlanService/PlanDrain", request: object, drained?: string[]}} Question */

/** A plan can be costly, so it is not made again as the fleet changes. @type {{key: string, time: number, reply: Promise<Plan>} | undefined} */
let asked;

export function forgetPlan() {
  asked = undefined;
}

/** Returns what the route asks for, if that is a plan for something that exists. @param {Fleet} fleet @returns {Question | undefined} */
export function planQuestion(fleet) {
  const { plan, manifest } = route;
  if (route.panel === "place") {
    if (manifest && plan === "preempt") return { title: "Preempt for this workload", method: "PlanService/PlanPreemption", request: { manifest } };
    if (manifest && plan === "defrag") return { title: "Move others for this workload", method: "PlanService/PlanDefragmentation", request: { manifest } };
    return undefined;
  }
  const subject = fleet.nodes.get(route.open) ?? findGroup(fleet, route.open);
  if (!subject || route.panel) return undefined;
  const { cluster, name } = subject;
  if (plan === "defrag") return { title: `Defragment ${cluster}`, method: "PlanService/PlanDefragmentation", request: { cluster } };
  if (plan !== "drain") return undefined;
  const nodes = "children" in subject ? nodesUnder(subject) : [subject];
  return { title: `Drain ${name}`, method: "PlanService/PlanDrain", request: { cluster, nodes: nodes.map((node) => node.name) }, drained: nodes.map((node) => node.id) };
}

/** @param {Question} question @returns {Promise<Page>} */
export async function planPage({ title, method, request, drained = [] }) {
  const { at } = route, key = JSON.stringify([method, route.panel === "place" ? route.manifest : route.open, at]);
  if (asked?.key !== key) asked = { key, time: Date.now(), reply: call(method, { ...request, at: at || undefined }) };
  const { time, reply } = asked;
  const plan = await reply.catch(asCallError);
  if (plan instanceof Error) {
    if (plan.code === "unavailable") forgetPlan();
    throw plan;
  }

  const cluster = plan.basis?.cluster ?? "", marks = marksOf(plan, cluster, drained);
  return {
    title,
    marks,
    subject: [...(marks.highlighted ?? [])],
    content: [
      h("div.heading", {}, h("nav.crumbs", {}, h("a", { href: href({ plan: "" }) }, "Back")), h("div", {}, h("h2", {}, title), badge("", "preview"))),
      verdict(plan),
      remarks(plan),
      plan.victims.length > 0 && quiet(costOf(plan)),
      plan.evictions.length > 0 && legend(plan, drained.length > 0),
      plan.blockers.length > 0 && section("What prevents it", list(plan.blockers, (b) => row({ title: b.subject || "The cluster", note: b.message }))),
      plan.victims.length > 0 && section("Workloads that lose pods", list(plan.victims, victimRow)),
      plan.evictions.length > 0 && section("Evictions", list(plan.evictions, evictionRow)),
      plan.pods.length > 0 && section("Where its pods go", list(plan.pods, (pod) => podRow(cluster, pod))),
      h("p.quiet.footnote", {}, `As of ${moment(at || time)}. Nothing has been changed.`),
    ],
  };
}

/** @param {Plan} plan */
function verdict({ feasible, proven, basis, summary }) {
  if (feasible) return callout("good", `It can be done in ${basis?.cluster}`, summary);
  return proven ? callout("bad", "It cannot be done", summary) : callout("warn", "No plan was found, though one may exist", summary);
}

/** @param {Plan} plan @param {string} cluster @param {string[]} drained @returns {Marks} */
function marksOf(plan, cluster, drained) {
  const moved = plan.evictions.filter((e) => e.toNode);
  const losing = Map.groupBy(plan.evictions, (e) => nodeId(cluster, e.node)), gaining = Map.groupBy(moved, (e) => nodeId(cluster, e.toNode));
  /** A later look wins. @type {Map<string, Look>} */
  const looks = new Map();
  for (const id of drained) looks.set(id, planLooks.drained);
  for (const [id, pods] of losing) looks.set(id, { ...planLooks.losing, text: `−${pods.length}` });
  for (const [id, pods] of gaining) looks.set(id, { ...planLooks.gaining, text: `+${pods.length}` });
  for (const [id, look] of landingLooks(cluster, plan.pods)) looks.set(id, look);
  return {
    looks,
    highlighted: looks.size > 0 ? new Set(looks.keys()) : undefined,
    evicting: [...losing.keys()].filter((id) => looks.get(id)?.tone !== planLooks.losing.tone),
    moves: moved.map((e) => [nodeId(cluster, e.node), nodeId(cluster, e.toNode)]),
  };
}

/** @param {Plan} plan @param {boolean} drains */
function legend(plan, drains) {
  /** @param {Look} look @param {string} text */
  const entry = (look, text) => h("li", {}, swatch(look), text);
  return h("ul.key", {},
    drains && entry(planLooks.drained, "Drained"),
    entry(planLooks.losing, "Loses pods"),
    plan.evictions.some((e) => e.toNode) && entry(planLooks.gaining, "Gets their replacements"),
    plan.pods.length > 0 && entry(planLooks.landing, "Gets the new workload"));
}

/** @param {Plan} plan */
const costOf = ({ cost, feasible, proven }) =>
  `It evicts ${count(cost?.pods ?? 0, "pod")} with ${count(cost?.gpus ?? 0, "GPU")}, and loses ${count(Number(cost?.lostGpuSeconds ?? 0) / 3600, "GPU-hour")}.` +
  (feasible && !proven ? " A better plan may exist." : "");

/** @param {Victim} v */
const victimRow = (v) =>
  row({
    title: `${v.namespace}/${v.name}`,
    note: [`${v.kind} · ${number(v.pods)} of ${count(v.allPods, "pod")} · priority ${number(v.cost?.priority ?? 0)}`, v.summary].filter(Boolean).join("\n"),
    end: v.runsAgain ? badge("good", "runs again") : badge("warn", "waits"),
  });

/** @param {Eviction} e */
const evictionRow = (e) => row({ title: `${e.namespace}/${e.name}`, end: h("span.quiet", {}, e.toNode ? `${e.node} → ${e.toNode}` : e.node) });
