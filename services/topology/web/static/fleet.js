// The fleet at one moment, linked up for drawing and browsing.
//
// Everything in it has an id, which links use: cluster/C, domain/C/NAME, node/C/NAME,
// gang/C/KIND/NAMESPACE/NAME or workload/C/KIND/NAMESPACE/NAME.

import { natural } from "./text.js";

/** @import {Basis, ClusterMap, Domain, Gang, MapNode, Usage, Workload} from "./types.js" */

/**
 * @typedef {MapNode & {id: string, cluster: string, parent: Group, overlays: Group[], gangs: FleetGang[], workloads: FleetWorkload[]}} FleetNode
 *
 * @typedef {object} Group A cluster or a domain.
 * @property {string} id
 * @property {string} cluster
 * @property {string} name
 * @property {string} path unique in its cluster, such as b1/r1; a cluster's is its name
 * @property {string} hyperNode the name of its HyperNode, or the name that one would have; empty for a cluster
 * @property {string} level empty for a cluster
 * @property {Usage} usage
 * @property {Basis} [basis] only for a cluster
 * @property {Group} [parent]
 * @property {Group[]} children
 * @property {Group[]} overlays the domains, such as NVLink cliques, that lie within it but are not part of the tree
 * @property {boolean} [isOverlay]
 * @property {FleetNode[]} nodes its direct members
 *
 * @typedef {Gang & {id: string, mark: number}} FleetGang mark decides its colour and letter
 * @typedef {Workload & {id: string, mark: number, nodes: string[]}} FleetWorkload
 *
 * @typedef {{clusters: Group[], groups: Map<string, Group>, nodes: Map<string, FleetNode>, gangs: FleetGang[], workloads?: FleetWorkload[]}} Fleet
 *   workloads is absent unless the view needs them
 */

/** @param {string} cluster @param {string} name */
export const nodeId = (cluster, name) => `node/${cluster}/${name}`;

/** Gives the cluster's id if there is no domain. @param {string} cluster @param {{name: string}} [domain] */
export const groupId = (cluster, domain) => (domain ? `domain/${cluster}/${domain.name}` : `cluster/${cluster}`);

/** Gives the id that stands for all gangs of a name, of whatever kind. @param {{cluster: string, namespace: string, name: string}} gang */
export const gangNameId = ({ cluster, namespace, name }) => `gang/${cluster}/${namespace}/${name}`;

/** Gives each gang its id. Two runs may share even a kind; the ids of the later ones end in /2, /3 and so on. @param {Gang[]} gangs */
export function withIds(gangs) {
  const byId = Map.groupBy(gangs, (g) => `gang/${g.cluster}/${g.kind}/${g.namespace}/${g.name}`);
  return [...byId].flatMap(([id, runs]) =>
    runs.toSorted((a, b) => natural(a.createTime ?? "", b.createTime ?? "")).map((g, i) => ({ ...g, id: i === 0 ? id : `${id}/${i + 1}` })));
}

/** Counts the free GPUs that a new pod could get. @param {Pick<Usage, "freeGpus" | "unavailableGpus">} usage */
export const usableGpus = (usage) => usage.freeGpus - usage.unavailableGpus;

/** @param {Gang} gang */
export const isWaiting = (gang) => gang.state !== "GANG_STATE_PLACED" && gang.state !== "GANG_STATE_RELEASING";

/** Returns the groups from a cluster down to this one. @param {Group} [group] @returns {Group[]} */
export const pathTo = (group) => (group ? [...pathTo(group.parent), group] : []);

/** @param {Group} group @returns {FleetNode[]} */
export const nodesUnder = (group) => [...new Set([...group.nodes, ...group.children.flatMap(nodesUnder)])];

/** Finds a group by its id, in which a domain's path may stand for its name. @param {Fleet} fleet @param {string} id */
export const findGroup = (fleet, id) => fleet.groups.get(id) ?? [...fleet.groups.values()].find((g) => g.parent && groupId(g.cluster, { name: g.path }) === id);

/**
 * @param {ClusterMap[]} maps @param {Gang[]} gangs @param {Workload[] | undefined} workloads
 * @param {Fleet} [previous] its gangs and workloads keep their marks
 * @returns {Fleet}
 */
export function buildFleet(maps, gangs, workloads, previous) {
  /** @type {Fleet} */
  const fleet = {
    clusters: [], groups: new Map(), nodes: new Map(),
    gangs: mark(withIds(gangs), previous?.gangs),
    workloads: workloads && mark(workloads.map((w) => ({ ...w, id: `workload/${w.cluster}/${w.kind}/${w.namespace}/${w.name}`, nodes: w.nodeNames })), previous?.workloads),
  };
  for (const map of maps) addCluster(fleet, map);
  fleet.clusters.sort((a, b) => Number(a.usage.nodes === 0) - Number(b.usage.nodes === 0)); // a Karmada hub goes last
  for (const gang of fleet.gangs) {
    for (const name of gang.nodes) fleet.nodes.get(nodeId(gang.cluster, name))?.gangs.push(gang);
  }
  for (const workload of fleet.workloads?.toSorted(largerFirst) ?? []) {
    for (const name of workload.nodes) fleet.nodes.get(nodeId(workload.cluster, name))?.workloads.push(workload);
  }
  return fleet;
}

/** @param {FleetWorkload} a @param {FleetWorkload} b */
export const largerFirst = (a, b) => b.gpus - a.gpus || b.nodes.length - a.nodes.length;

/** @param {Fleet} fleet @param {ClusterMap} map */
function addCluster(fleet, { tree, nodes }) {
  const { cluster } = tree.basis;
  /** @type {Group} */
  const root = { id: groupId(cluster), cluster, name: cluster, path: cluster, hyperNode: "", level: "", usage: tree.total, basis: tree.basis, children: [], overlays: [], nodes: [] };
  fleet.clusters.push(root);
  fleet.groups.set(root.id, root);
  /** @type {Map<string, FleetNode>} */
  const members = new Map(nodes.map((node) => [node.name, { ...node, id: nodeId(cluster, node.name), cluster, parent: root, overlays: [], gangs: [], workloads: [] }]));
  /** @param {string[]} names */
  const named = (names) => names.toSorted(natural).flatMap((name) => members.get(name) ?? []);
  /** @param {Domain} domain @param {string} parentName */
  const addGroup = (domain, parentName) => {
    const parent = fleet.groups.get(groupId(cluster, { name: parentName })) ?? root;
    /** @type {Group & {parent: Group}} */
    const group = {
      id: groupId(cluster, domain), cluster, name: domain.value, path: domain.path, hyperNode: domain.name, level: domain.level,
      usage: domain.usage, parent, children: [], overlays: [], nodes: named(domain.nodes),
    };
    fleet.groups.set(group.id, group);
    return group;
  };

  root.nodes = named(tree.unplacedNodes ?? []);
  for (const domain of tree.domains) {
    const group = addGroup(domain, domain.parent);
    group.parent.children.push(group);
    for (const node of group.nodes) if (node.parent === root) node.parent = group;
  }
  for (const domain of tree.overlays) {
    const group = Object.assign(addGroup(domain, domain.parent || domain.within), { isOverlay: true });
    (domain.parent ? group.parent.children : group.parent.overlays).push(group);
    for (const node of group.nodes) node.overlays.push(group);
  }
  for (const node of members.values()) fleet.nodes.set(node.id, node);
}

/**
 * Gives each item that has nodes the mark that it had, or else the lowest that is free.
 * @template {{id: string, nodes: string[]}} T
 * @param {T[]} items @param {{id: string, mark: number}[]} [previous]
 */
function mark(items, previous = []) {
  const marks = new Map(previous.map((item) => [item.id, item.mark]));
  const marked = items.map((item) => ({ ...item, mark: item.nodes.length > 0 ? (marks.get(item.id) ?? -1) : -1 }));
  const taken = new Set(marked.map((item) => item.mark));
  let next = 0;
  for (const item of marked) {
    if (item.mark >= 0 || item.nodes.length === 0) continue;
    while (taken.has(next)) next++;
    item.mark = next++;
  }
  return marked;
}
