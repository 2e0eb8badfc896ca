// Isoline's writes to the clusters that are pending or failing. They are known only of the present.

import { call } from "./api.js";
import { feed } from "./feed.js";
import { list, objectRow, section } from "./parts.js";
import { route } from "./route.js";
import { moment } from "./text.js";

/** @import {FailingWrite} from "./types.js" */

export async function pendingWrites() {
  const { clusters } = await call("TopologyService/GetDiff", {});
  const writes = clusters.flatMap((diff) => diff.writes.map((w) => ({ ...w, cluster: diff.basis.cluster })));
  return list(writes, (w) => objectRow(w.cluster, w.target, w.summary, w.waitsFor ? `waits for ${w.waitsFor}` : "being written"),
    "None.", clusters.reduce((sum, diff) => sum + diff.writeCount, 0));
}

const failing = () => feed.statuses.flatMap((s) => s.failingWrites.map((w) => ({ ...w, cluster: s.basis.cluster })));

/** @param {FailingWrite & {cluster: string}} write */
const failingRow = ({ cluster, failure, since }) => objectRow(cluster, failure.target, failure.summary, `since ${moment(since)} · ${failure.error}`);

/** @param {number} total */
export const failedWrites = (total) => list(failing(), failingRow, "", total);

/** Gives a section for one object's page, if writes to it are failing. @param {string} cluster @param {string} kind @param {string} name */
export function failedWritesTo(cluster, kind, name) {
  const own = failing().filter((w) => w.cluster === cluster && w.failure.target.kind === kind && w.failure.target.name === name);
  return !route.at && own.length > 0 && section("Failed writes", list(own, failingRow));
}
