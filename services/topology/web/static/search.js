// The search box, and the panel's page of what it finds.

import { asCallError, call } from "./api.js";
import { element } from "./dom.js";
import { gangNameId, nodeId, pathTo } from "./fleet.js";
import { pause } from "./pace.js";
import { badge, callout, failure, fleetNodeRow, gangRow, groupRow, heading, list, quiet, row, section, workloadRow } from "./parts.js";
import { adjust, go, hrefTo, route } from "./route.js";
import { count, natural } from "./text.js";

/** @import {Fleet, FleetNode, Group} from "./fleet.js" */
/** @import {Page} from "./parts.js" */

/**
 * What only the service can find.
 * @typedef {{labelled: FleetNode[], absent: {id: string, cluster: string, name: string}[], error?: unknown}} Lookups
 */

const input = element("search", HTMLInputElement);

/** Text with any of these is a label selector; no name has them. */
const selectorSigns = /[=!(,]/;
/** The command line prints names with these. */
const kindPrefix = /^(node|domain|hypernode|gang)\/(?=.)/;
/** The service is asked only once typing has paused for this many milliseconds. */
const typingPause = 150;

/** Shows the names that match at once, and then what the service finds. @param {Fleet} fleet @param {string} query @returns {Page | Promise<Page>} */
export function searchPage(fleet, query) {
  const text = query.toLowerCase().replace(kindPrefix, ""), named = findByName(fleet, text);
  const complete = lookUp(fleet, query, text).then((lookups) => resultsPage(fleet, query, text, { ...named, ...lookups }));
  if (Object.values(named).every((items) => items.length === 0)) return complete;
  return { ...resultsPage(fleet, query, text, { ...named, labelled: [], absent: [] }), complete };
}

/** @param {Fleet} fleet @param {string} text in lower case */
function findByName(fleet, text) {
  /** @template {{name: string}} T @param {Iterable<T>} all @param {(item: T) => string[]} namesOf */
  const find = (all, namesOf) =>
    [...all].filter((item) => namesOf(item).some((name) => name.toLowerCase().includes(text))).sort((a, b) => a.name.length - b.name.length || natural(a.name, b.name));
  return {
    // Domains may share a name, so they are listed by path, and found by it if the text has a slash.
    groups: find(fleet.groups.values(), (group) => [text.includes("/") ? group.path : group.name, group.hyperNode]),
    gangs: find(fleet.gangs, (gang) => [`${gang.namespace}/${gang.name}`]),
    workloads: find(fleet.workloads ?? [], (workload) => [`${workload.namespace}/${workload.name}`]),
    nodes: find(fleet.nodes.values(), (node) => [node.name]),
  };
}

/** @param {Fleet} fleet @param {string} query @param {string} text @param {ReturnType<typeof findByName> & Lookups} results @returns {Page} */
function resultsPage(fleet, query, text, { groups, gangs, workloads, nodes, labelled, absent, error }) {
  if (error && asCallError(error).code === "invalid_argument") {
    return { title: query, content: [heading("Search"), callout("warn", "That is not a label selector", asCallError(error).message)] };
  }
  const isSelector = selectorSigns.test(query);
  const found = new Set([...groups, ...gangs, ...workloads, ...nodes, ...labelled, ...absent].map((item) => item.id));
  const highlighted = [...fleet.nodes.values()]
    .filter((node) => [node, ...node.gangs, ...node.workloads, ...node.overlays, ...pathTo(node.parent)].some((item) => found.has(item.id)));
  const none = isSelector ? `No node matches “${query}”.` : `No name contains “${query}”, and no node has that label. To find a deleted node, type its whole name.`;
  return {
    title: query,
    marks: { highlighted: new Set(highlighted.map((node) => node.id)) },
    content: [
      heading(found.size > 0 ? count(found.size, "result") : error ? "Search" : "Nothing found"),
      found.size === 0 && !error && quiet(none),
      groups.length > 0 && section("Clusters and domains", list(groups, (group) => groupRow({ ...group, name: group.path }, whereIs(group, text)))),
      gangs.length > 0 && section("Gangs", list(gangs, gangRow)),
      workloads.length > 0 && section("Workloads", list(workloads, workloadRow)),
      nodes.length > 0 && section("Nodes", list(nodes, fleetNodeRow)),
      absent.length > 0 && section("In the history", list(absent, ({ id, cluster, name }) =>
        row({ link: hrefTo(id), title: name, note: route.at ? "It does not exist at this time." : "It no longer exists.", end: badge("", cluster) }))),
      labelled.length > 0 && section(isSelector ? "Nodes" : "Nodes with this label", list(labelled, fleetNodeRow)),
      error !== undefined && section("Labels and deleted nodes", failure(error)),
    ],
  };
}

/** Names a domain's cluster, and its HyperNode if that is what was found. @param {Group} group @param {string} text */
const whereIs = (group, text) =>
  group.parent && `in ${group.cluster}${group.path.toLowerCase().includes(text) ? "" : `, as HyperNode ${group.hyperNode}`}`;

/** @param {Fleet} fleet @param {string} query @param {string} name @returns {Promise<Lookups>} */
async function lookUp(fleet, query, name) {
  const nothing = { labelled: [], absent: [] };
  await pause(typingPause);
  if (query !== route.q) return nothing;
  try {
    const [labelled, absent] = await Promise.all([findByLabel(fleet, query), selectorSigns.test(query) ? [] : findInHistory(fleet, name)]);
    return { labelled, absent };
  } catch (error) {
    return { ...nothing, error };
  }
}

/** Returns a handler that takes some failures of a call for an empty answer. @param {string[]} codes @returns {(error: unknown) => undefined} */
const ignoring = (...codes) => (error) => {
  if (!codes.includes(asCallError(error).code)) throw error;
};

/** A bare key selects the nodes that have that label. @param {Fleet} fleet @param {string} selector */
async function findByLabel(fleet, selector) {
  const asked = call("TopologyService/GetMap", { selector, at: route.at || undefined });
  const reply = await (selectorSigns.test(selector) ? asked : asked.catch(ignoring("invalid_argument")));
  return reply?.clusters.flatMap((c) => c.nodes.flatMap((node) => fleet.nodes.get(nodeId(c.tree.basis.cluster, node.name)) ?? [])) ?? [];
}

/** Finds the nodes, or the gangs, of exactly this name that the log knows and the map lacks. @param {Fleet} fleet @param {string} text NAME or NAMESPACE/NAME */
async function findInHistory(fleet, text) {
  const [namespace, name] = text.split("/"), subject = name ? { gang: text } : { object: { kind: "KIND_NODE", name: text } };
  const present = new Set(name ? fleet.gangs.map(gangNameId) : fleet.nodes.keys());
  const candidates = fleet.clusters
    .map(({ cluster }) => ({ cluster, name: text, id: name ? gangNameId({ cluster, namespace, name }) : nodeId(cluster, text) }))
    .filter(({ id }) => !present.has(id));
  /** @param {string} cluster */
  const knows = (cluster) => call("HistoryService/GetHistory", { cluster, ...subject, pageSize: 1 });
  if (candidates.length === 0) return [];
  try {
    const { cluster } = await knows("");
    return candidates.filter((candidate) => candidate.cluster === cluster);
  } catch (error) {
    if (asCallError(error).code === "not_found") return [];
    // Several clusters may know the name, and each must then be asked by itself.
    const replies = await Promise.all(candidates.map(({ cluster }) => knows(cluster).catch(ignoring("not_found", "invalid_argument"))));
    return candidates.filter((_, i) => replies[i]);
  }
}

export function showSearch() {
  if (input.value.trim() !== route.q) input.value = route.q;
}

/** @param {() => Promise<HTMLElement | null>} firstResult waits for the panel */
export function startSearch(firstResult) {
  input.addEventListener("input", () => (route.q ? adjust : go)({ q: input.value.trim() }));
  input.addEventListener("keydown", async (e) => {
    if (!route.q || (e.key !== "Enter" && e.key !== "ArrowDown")) return;
    e.preventDefault();
    const result = await firstResult();
    result?.focus();
    if (e.key === "Enter") result?.click();
  });
  addEventListener("keydown", (e) => {
    if (e.key !== "/" || e.ctrlKey || e.metaKey || e.target instanceof HTMLInputElement || e.target instanceof HTMLTextAreaElement) return;
    e.preventDefault();
    input.focus();
    input.select();
  });
}
