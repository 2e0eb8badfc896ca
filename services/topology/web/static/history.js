// The panel's section on what changed, and what Isoline wrote because of it.

import { asCallError, call } from "./api.js";
import { h } from "./dom.js";
import { badge, failure, quiet, section } from "./parts.js";
import { href, route } from "./route.js";
import { count, keyName, moment, word } from "./text.js";

/** @import {Change, HistoryEntry, Key, Write} from "./types.js" */

const step = 20;
const maxEntries = 500;
// A page may be empty and still not be the last.
const maxCalls = 10;

let wanted = { of: "", entries: step };

/** Makes the next section on the same subject longer. */
export const wantOlder = () => (wanted.entries = Math.min(wanted.entries * 3, maxEntries));

/** @param {string} cluster @param {{object: Partial<Key>} | {domain: string} | {gang: string}} subject */
export async function historySection(cluster, subject) {
  if (wanted.of !== route.open) wanted = { of: route.open, entries: step };
  const limit = wanted.entries;
  /** @type {HistoryEntry[]} */
  const entries = [];
  let pageToken = "", calls = 0;
  try {
    do {
      const page = await call("HistoryService/GetHistory", { cluster, ...subject, at: route.at || undefined, pageSize: limit - entries.length, pageToken });
      entries.push(...page.entries);
      pageToken = page.nextPageToken;
    } while (pageToken && entries.length < limit && ++calls < maxCalls);
  } catch (error) {
    if (asCallError(error).code !== "not_found") return section("History", failure(error));
  }
  const older = limit < maxEntries ? h("button", { id: "older", type: "button" }, "Show older") : quiet("The command “isoline history” goes further back.");
  return section("History", entries.length > 0 ? h("ol.history", {}, entries.map(entry)) : !pageToken && quiet("Nothing has changed in the time that the log keeps."), pageToken && older);
}

/** @param {HistoryEntry} e */
function entry(e) {
  const omitted = e.omittedChanges + e.omittedWrites;
  return h("li", {},
    h("a", { href: href({ at: e.time }), title: "Show the map at this moment" }, h("time", { datetime: e.time }, moment(e.time))),
    e.changes.map((c) => change(c, "")), e.causes.map((c) => change(c, "because ")), e.writes.map((w) => write(w.write)),
    omitted > 0 && quiet(`and ${count(omitted, "more line")}`));
}

/** @param {Change} c @param {string} prefix */
const change = (c, prefix) =>
  h("div", {}, `${prefix}${keyName(c.key)} ${word(c.type, "CHANGE_TYPE")}`, c.fields.map((f) =>
    h("p.field", {}, h("span.quiet", {}, `${f.path} `), f.before !== undefined && h("del", {}, f.before || "“”"),
      f.after !== undefined && (f.before === undefined ? "+ " : " → "), f.after !== undefined && h("ins", {}, f.after || "“”"))));

/** @param {Write} w */
function write(w) {
  const result = w.outcome ? word(w.outcome.result, "OUTCOME_RESULT") : "sent";
  return h("div.write", {},
    h("p", {}, badge(result === "applied" ? "good" : result === "failed" ? "bad" : "", result), ` ${keyName(w.target)}: ${w.summary}`),
    w.outcome?.error && h("p.field", {}, w.outcome.error), w.traceId && h("p.field.quiet", {}, `trace ${w.traceId}`));
}
