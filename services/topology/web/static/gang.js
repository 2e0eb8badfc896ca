// The panel's page on one gang.

import { call } from "./api.js";
import { h } from "./dom.js";
import { gangNameId, groupId, nodeId, withIds } from "./fleet.js";
import { historySection } from "./history.js";
import { memberLooks } from "./looks.js";
import { gangBadge, gangRow, heading, list, quiet, row, section, shortfalls, shortMarks } from "./parts.js";
import { hrefTo, route } from "./route.js";
import { count, moment } from "./text.js";

/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */
/** @import {Pod} from "./types.js" */

/** @param {string} cluster @param {Pod} pod */
export const podRow = (cluster, pod) =>
  row({ link: pod.node ? hrefTo(nodeId(cluster, pod.node)) : undefined, title: pod.name, end: h("span.quiet", {}, pod.node || "no node yet") });

/**
 * @param {Fleet} fleet @param {string} cluster
 * @param {string[]} path the rest of the gang's id. It may leave out the kind, which alone begins with a capital
 * @returns {Promise<Page>}
 */
export async function gangPage(fleet, cluster, path) {
  const matches = fleet.gangs.filter((g) => g.id === route.open || gangNameId(g) === route.open), gang = matches.at(0);
  const linked = /^[A-Z]/.test(path[0]) ? path : ["", ...path];
  const [kind, namespace, name = ""] = gang ? [gang.kind, gang.namespace, gang.name] : linked, title = `${namespace}/${name}`;
  if (matches.length > 1) return { title, content: [heading(title), quiet("Several gangs have this name."), list(matches, gangRow)] };

  const shared = fleet.gangs.some((g) => g !== gang && g.kind === kind && gangNameId(g) === gangNameId({ cluster, namespace, name }));
  const history = historySection(cluster, { gang: kind ? `${kind}/${title}` : title }, { gone: !gang, note: shared ? "It covers every run of this name." : "" });
  if (!gang) return { title, content: [heading(title), quiet(`${cluster} has no such gang at this time.`), await history] };

  const { gangs } = await call("GangService/ListGangs", { cluster, namespace, name, at: route.at || undefined });
  const pods = withIds(gangs).find((g) => g.id === gang.id)?.pods ?? [];
  const looks = memberLooks(fleet, gang), short = new Map(shortMarks(cluster, gang.shortfalls));
  const facts = [
    gang.kind, count(gang.size, "pod"), gang.position > 0 && `number ${gang.position} in the queue`, gang.createTime && `created ${moment(gang.createTime)}`,
    gang.estimatedStartTime && `should start by ${moment(gang.estimatedStartTime)}`,
  ];
  return {
    title,
    marks: { looks, highlighted: looks.size > 0 ? new Set(looks.keys()) : undefined, short },
    subject: [...looks.keys(), ...short.keys()],
    content: [
      heading(title, fleet.groups.get(groupId(cluster)), gangBadge(gang)),
      quiet(facts.filter(Boolean).join(" · ")),
      h("p", {}, gang.message),
      short.size > 0 && section("Closest to fitting", shortfalls(cluster, gang.shortfalls)),
      section("Pods", list(pods, (pod) => podRow(cluster, pod), "None.")),
      await history,
    ],
  };
}
