// The panel's page on one running workload, whichever scheduler placed it.

import { groupId } from "./fleet.js";
import { memberLooks } from "./looks.js";
import { badge, heading, list, nodeRow, quiet, row, section } from "./parts.js";
import { route } from "./route.js";
import { count, moment, number, shortLevel } from "./text.js";

/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */
/** @import {Span} from "./types.js" */

/** @param {Fleet} fleet @param {string} cluster @param {string} title @returns {Page} */
export function workloadPage(fleet, cluster, title) {
  const workload = fleet.workloads?.find((w) => w.id === route.open);
  if (!workload) return { title, content: fleet.workloads ? [heading(title), quiet(`${cluster} runs no such workload at this time.`)] : [] };

  const looks = memberLooks(fleet, workload), ids = [...looks.keys()];
  const facts = [
    workload.kind, count(workload.pods, "pod"), workload.gpus > 0 && count(workload.gpus, "GPU"), `priority ${number(workload.priority)}`,
    workload.schedulerName, workload.startTime && `started ${moment(workload.startTime)}`,
  ];
  return {
    title,
    marks: { looks, highlighted: new Set(ids) },
    subject: ids,
    content: [
      heading(title, fleet.groups.get(groupId(cluster))),
      quiet(facts.filter(Boolean).join(" · ")),
      workload.spans.length > 0 && section("Spread", list(workload.spans, (span) => spanRow(span, workload.independent))),
      section("Nodes", list(ids.flatMap((id) => fleet.nodes.get(id) ?? []), nodeRow)),
    ],
  };
}

/** @param {Span} span @param {boolean} independent */
const spanRow = ({ level, domains, fewest }, independent) =>
  row({ title: shortLevel(level), note: `in ${count(domains, "domain")}`, end: !independent && domains > fewest && badge("warn", `could fit in ${number(fewest)}`) });
