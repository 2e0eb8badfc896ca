// The search box, and the panel's page of what it finds.

import { asCallError, call } from "./api.js";
import { element } from "./dom.js";
import { nodeId, pathTo } from "./fleet.js";
import { callout, gangRow, groupRow, heading, list, nodeRow, quiet, section } from "./parts.js";
import { adjust, go, route } from "./route.js";
import { count, natural } from "./text.js";

/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */

const input = element("search", HTMLInputElement);

/** Text with any of these is a label selector; no name has them. */
const selectorSigns = /[=!(]/;

/** @param {Fleet} fleet @param {string} query @returns {Promise<Page>} */
export async function searchPage(fleet, query) {
  const text = query.toLowerCase(), byLabel = selectorSigns.test(query);
  /** @template {{name: string}} T @param {Iterable<T>} all @param {(item: T) => string} nameOf */
  const find = (all, nameOf = (item) => item.name) =>
    [...all].filter((item) => nameOf(item).toLowerCase().includes(text)).sort((a, b) => a.name.length - b.name.length || natural(a.name, b.name));
  // Domains may share a name, so they are listed by path, and found by it if the text has a slash.
  const groups = find(fleet.groups.values(), (group) => (text.includes("/") ? group.path : group.name));
  const gangs = find(fleet.gangs, (gang) => `${gang.namespace}/${gang.name}`);
  let nodes = find(fleet.nodes.values());
  if (byLabel) {
    try {
      const { clusters } = await call("TopologyService/GetMap", { selector: query, at: route.at || undefined });
      nodes = clusters.flatMap((c) => c.nodes.flatMap((node) => fleet.nodes.get(nodeId(c.tree.basis.cluster, node.name)) ?? []));
    } catch (error) {
      if (asCallError(error).code !== "invalid_argument") throw error;
      return { title: query, content: [heading("Search"), callout("warn", "That is not a label selector", asCallError(error).message)] };
    }
  }

  const found = new Set([...groups, ...gangs, ...nodes].map((item) => item.id));
  const lit = [...fleet.nodes.values()].filter((node) => [node, ...node.gangs, ...node.overlays, ...pathTo(node.parent)].some((item) => found.has(item.id)));
  return {
    title: query,
    marks: { lit: new Set(lit.map((node) => node.id)) },
    content: [
      heading(found.size > 0 ? count(found.size, "result") : "Nothing found"),
      found.size === 0 && quiet(byLabel ? `No node matches “${query}”.` : `No name contains “${query}”. To search by label, write key=value.`),
      groups.length > 0 && section("Clusters and domains", list(groups, (group) => groupRow({ ...group, name: group.path }))),
      gangs.length > 0 && section("Gangs", list(gangs, gangRow)),
      nodes.length > 0 && section("Nodes", list(nodes, nodeRow)),
    ],
  };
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
