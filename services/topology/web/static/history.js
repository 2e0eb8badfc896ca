// The panel's section on what changed, and what Isoline wrote because of it.

import { asCallError, call } from "./api.js";
import { h } from "./dom.js";
import { badge, failure, quiet, section } from "./parts.js";
import { href, route } from "./route.js";
import { count, justBefore, keyName, moment, word } from "./text.js";

/** @import {Change, History, HistoryEntry, Key, Write} from "./types.js" */

const step = 20;
const maxEntries = 500;
// A page may be empty and still not be the last.
const maxCalls = 10;

const makeUpSubjects = new Set(["KIND_NODE", "KIND_POD"]);

let wanted = { of: "", entries: step };

/** Makes the next section on the same subject longer. */
export const wantOlder = () => (wanted.entries = Math.min(wanted.entries * 3, maxEntries));

/** @typedef {{object: Partial<Key>} | {domain: string} | {gang: string}} Subject */

/** Returns the newest entries up to the route's time, or nothing if the log does not know the subject. @param {string} cluster @param {Subject} subject @param {number} limit */
async function load(cluster, subject, limit) {
  /** @param {number} pageSize @param {string} pageToken */
  const ask = (pageSize, pageToken) => call("HistoryService/GetHistory", { cluster, ...subject, at: route.at || undefined, pageSize, pageToken });
  try {
    const history = await ask(limit, "");
    for (let calls = 1; history.nextPageToken && history.entries.length < limit && calls < maxCalls; calls++) {
      const page = await ask(limit - history.entries.length, history.nextPageToken);
      history.entries.push(...page.entries);
      history.nextPageToken = page.nextPageToken;
    }
    return history;
  } catch (error) {
    if (asCallError(error).code === "not_found") return undefined;
    throw error;
  }
}

/** @param {string} cluster @param {Subject} subject @param {{gone?: boolean, note?: string}} [options] gone means that the map lacks the subject */
export async function historySection(cluster, subject, { gone, note } = {}) {
  if (wanted.of !== route.open) wanted = { of: route.open, entries: step };
  const limit = wanted.entries, history = await load(cluster, subject, limit).catch(asCallError);
  if (history instanceof Error) return section("History", failure(history));
  if (!history || (history.entries.length === 0 && !history.nextPageToken)) return section("History", quiet("The log has no change to it up to this time."));

  const end = gone && endOf(history);
  const older = limit < maxEntries ? h("button", { id: "older", type: "button" }, "Show older") : quiet("The command “isoline history” goes further back.");
  return section("History",
    end && h("div.actions", {}, h("a.button", { href: href({ at: justBefore(end) }) }, `Show it as it last was, ${moment(end)}`)),
    note && quiet(note),
    h("ol.history", {}, history.entries.map((e) => entry(e, e.time !== history.earliestTime))),
    history.nextPageToken && older);
}

/** Returns when a gang's last run ended, or else the last change to the subject's nodes or pods. @param {History} history */
const endOf = ({ gangSummary, entries }) =>
  gangSummary?.runs[0]?.endTime ?? entries.find((e) => e.changes.some((c) => makeUpSubjects.has(c.key.kind) && c.type !== "CHANGE_TYPE_ADDED"))?.time;

/** @param {HistoryEntry} e @param {boolean} hasBefore the log reaches further back */
function entry(e, hasBefore) {
  const omitted = e.omittedChanges + e.omittedWrites;
  return h("li", {},
    h("p.times", {},
      h("a", { href: href({ at: e.time }), title: "Show the map just after this change" }, h("time", { datetime: e.time }, moment(e.time))),
      hasBefore && h("a.before", { href: href({ at: justBefore(e.time) }), title: "Show the map just before this change" }, "just before")),
    e.changes.map((c) => change(c, "")), e.causes.map((c) => change(c, "at that time, ")), e.writes.map((w) => write(w.write, e.traceId)),
    omitted > 0 && quiet(`and ${count(omitted, "more line")}`), trace(e.traceId));
}

/** @param {string} id */
const trace = (id) => id && h("p.field.quiet", {}, `trace ${id}`);

/** @param {Change} c @param {string} prefix */
const change = (c, prefix) =>
  h("div", {}, `${prefix}${keyName(c.key)} ${word(c.type, "CHANGE_TYPE")}`, c.fields.map((f) =>
    h("p.field", {}, h("span.quiet", {}, `${f.path} `), f.before !== undefined && h("del", {}, f.before || "“”"),
      f.after !== undefined && (f.before === undefined ? "+ " : " → "), f.after !== undefined && h("ins", {}, f.after || "“”"))));

/** @param {Write} w @param {string} entryTrace */
function write(w, entryTrace) {
  const result = w.outcome ? word(w.outcome.result, "OUTCOME_RESULT") : "sent";
  return h("div.write", {},
    h("p", {}, badge(result === "applied" ? "good" : result === "failed" ? "bad" : "", result), ` ${keyName(w.target)}: ${w.summary}`),
    w.outcome?.error && h("p.field", {}, w.outcome.error), w.traceId !== entryTrace && trace(w.traceId));
}
