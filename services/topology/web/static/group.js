// The panel's pages on the fleet, a cluster and a domain. With the page on a node, they
// hold as links all that the map shows.

import { h } from "./dom.js";
import { feed } from "./feed.js";
import { findGroup, isWaiting } from "./fleet.js";
import { historySection } from "./history.js";
import { badge, callout, freeCapacity, gangRow, groupRow, heading, list, nodeRow, overlaySections, planLinks, quiet, section, workloadRow } from "./parts.js";
import { route } from "./route.js";
import { count, moment } from "./text.js";
import { failedWritesTo } from "./writes.js";

/** @import {Fleet, Group} from "./fleet.js" */
/** @import {Page} from "./parts.js" */
/** @import {Usage} from "./types.js" */

/** @param {Fleet} fleet @returns {Page} */
export function fleetPage({ clusters, nodes, gangs, workloads }) {
  /** @param {keyof Usage} field */
  const sum = (field) => clusters.reduce((total, c) => total + Number(c.usage[field]), 0);
  const usage = {
    gpus: sum("gpus"), cpuMillis: `${sum("cpuMillis")}`, memoryBytes: `${sum("memoryBytes")}`,
    freeGpus: sum("freeGpus"), unavailableGpus: sum("unavailableGpus"), freeCpuMillis: `${sum("freeCpuMillis")}`, freeMemoryBytes: `${sum("freeMemoryBytes")}`,
  };
  return {
    title: "",
    content: [
      h("div.heading", {}, h("h2", {}, "Fleet"), quiet(`${count(nodes.size, "node")} in ${count(clusters.length, "cluster")}`)),
      nodes.size > 0 && freeCapacity(usage),
      section("Clusters", list(clusters, groupRow, "None yet.")),
      clusters.length === 1 && clusters[0].children.length > 0 && section("Domains", list(clusters[0].children, groupRow)),
      workloads && section("Workloads, the most spread out first", list(workloads, workloadRow, "None is running.")),
      section("Gangs", list([...gangs.filter(isWaiting), ...gangs.filter((gang) => !isWaiting(gang))], gangRow, "No pods have asked Isoline to place them.")),
    ],
  };
}

/** @param {Fleet} fleet @param {string} cluster @param {string} domain a name or path; empty for the cluster itself @returns {Promise<Page>} */
export async function groupPage(fleet, cluster, domain) {
  const group = findGroup(fleet, route.open);
  const history = domain !== "" && (await historySection(cluster, { domain }, { gone: !group }));
  if (!group) {
    return { title: domain || cluster, content: [heading(domain || cluster), quiet(`There is no such ${domain ? "domain" : "cluster"} at this time.`), history] };
  }
  return {
    title: group.path,
    marks: { outlined: [group.id] },
    subject: [group.id],
    content: [
      heading(group.name, group.parent, ...agents(group)),
      group.level && quiet(`Level ${group.level}`),
      group.hyperNode && !group.isOverlay && quiet(`HyperNode name ${group.hyperNode}`),
      group.basis?.time && quiet(`Revision ${group.basis.revision}, from ${moment(group.basis.time)}`),
      group.basis?.stale && callout("warn", "This cluster is stale", group.basis.staleReason),
      failedWritesTo(cluster, "KIND_HYPER_NODE", group.hyperNode),
      freeCapacity(group.usage),
      group.usage.nodes > 0 && planLinks(domain ? ["drain", "Preview a drain"] : ["defrag", "Preview defragmentation"]),
      group.children.length > 0 && section("Domains", list(group.children, groupRow)),
      overlaySections(group.overlays),
      (group.nodes.length > 0 || group.children.length === 0) && section(domain ? "Nodes" : "Nodes in no domain", list(group.nodes, nodeRow, "None.")),
      history,
    ],
  };
}

/** Says if a cluster is paused or has no writer, which is known only of the present. @param {Group} group */
function agents(group) {
  const status = group.basis && !route.at && feed.statuses.find((s) => s.basis.cluster === group.cluster);
  return status ? [status.paused && badge("warn", "paused"), !status.writer && badge("", "no writer")] : [];
}
