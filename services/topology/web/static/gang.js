// The panel's page on one gang.

import { call } from "./api.js";
import { h } from "./dom.js";
import { groupId, nodeId } from "./fleet.js";
import { historySection } from "./history.js";
import { gangBadge, heading, list, quiet, row, section, shortfalls, shortMarks } from "./parts.js";
import { hrefTo, route } from "./route.js";
import { count, moment } from "./text.js";

/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */
/** @import {Pod} from "./types.js" */

/** @param {string} cluster @param {Pod} pod */
export const podRow = (cluster, pod) =>
  row({ link: pod.node ? hrefTo(nodeId(cluster, pod.node)) : undefined, title: pod.name, end: h("span.quiet", {}, pod.node || "no node yet") });

/** @param {Fleet} fleet @param {string} cluster @param {string} namespace @param {string} name @returns {Promise<Page>} */
export async function gangPage(fleet, cluster, namespace, name) {
  const title = `${namespace}/${name}`, history = historySection(cluster, { gang: title });
  const gang = fleet.gangs.find((g) => g.id === route.open);
  if (!gang) return { title, content: [heading(title), quiet(`${cluster} has no such gang at this time.`), await history] };

  const { gangs } = await call("GangService/ListGangs", { cluster, namespace, name, at: route.at || undefined });
  const nodes = gang.nodes.map((node) => nodeId(cluster, node)), short = new Map(shortMarks(cluster, gang.shortfalls));
  const facts = [gang.kind, count(gang.size, "pod"), gang.position > 0 && `number ${gang.position} in line`, gang.createTime && `made ${moment(gang.createTime)}`];
  return {
    title,
    marks: { lit: nodes.length > 0 ? new Set(nodes) : undefined, short },
    subject: [...nodes, ...short.keys()],
    content: [
      heading(title, fleet.groups.get(groupId(cluster)), gangBadge(gang)),
      quiet(facts.filter(Boolean).join(" · ")),
      h("p", {}, gang.message),
      short.size > 0 && section("Nearest domains", shortfalls(cluster, gang.shortfalls)),
      section("Pods", list(gangs.flatMap((g) => g.pods), (pod) => podRow(cluster, pod), "None.")),
      await history,
    ],
  };
}
