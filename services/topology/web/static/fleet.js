// The fleet at one moment, linked up for drawing and browsing.
//
// Everything in it has an id, which links use: cluster/C, domain/C/NAME, node/C/NAME or
// gang/C/NAMESPACE/NAME.

import { natural } from "./text.js";

/** @import {Basis, ClusterMap, Gang, MapNode, Usage} from "./types.js" */

/**
 * @typedef {MapNode & {id: string, cluster: string, parent: Group, gangs: FleetGang[]}} FleetNode
 *
 * @typedef {object} Group A cluster or a domain.
 * @property {string} id
 * @property {string} cluster
 * @property {string} name
 * @property {string} path unique in its cluster, such as b1/r1; a cluster's is its name
 * @property {string} level empty for a cluster
 * @property {Usage} usage
 * @property {Basis} [basis] only for a cluster
 * @property {Group} [parent]
 * @property {Group[]} children
 * @property {FleetNode[]} nodes its direct members
 *
 * @typedef {Gang & {id: string, mark: number}} FleetGang mark decides its colour and letter
 *
 * @typedef {{clusters: Group[], groups: Map<string, Group>, nodes: Map<string, FleetNode>, gangs: FleetGang[]}} Fleet
 */

/** @param {string} cluster @param {string} name */
export const nodeId = (cluster, name) => `node/${cluster}/${name}`;

/** Gives the cluster's id if there is no domain. @param {string} cluster @param {{name: string}} [domain] */
export const groupId = (cluster, domain) => (domain ? `domain/${cluster}/${domain.name}` : `cluster/${cluster}`);

/** @param {Gang} gang */
export const isWaiting = (gang) => gang.state !== "GANG_STATE_PLACED" && gang.state !== "GANG_STATE_RELEASING";

/** Returns the groups from a cluster down to this one. @param {Group} [group] @returns {Group[]} */
export const pathTo = (group) => (group ? [...pathTo(group.parent), group] : []);

/**
 * @param {ClusterMap[]} maps @param {Gang[]} gangs
 * @param {Fleet} [previous] its gangs keep their marks
 * @returns {Fleet}
 */
export function buildFleet(maps, gangs, previous) {
  /** @type {Fleet} */
  const fleet = { clusters: [], groups: new Map(), nodes: new Map(), gangs: markGangs(gangs, previous?.gangs ?? []) };
  for (const map of maps) addCluster(fleet, map);
  fleet.clusters.sort((a, b) => Number(a.usage.nodes === 0) - Number(b.usage.nodes === 0)); // a Karmada hub goes last
  for (const gang of fleet.gangs) {
    for (const name of gang.nodes) fleet.nodes.get(nodeId(gang.cluster, name))?.gangs.push(gang);
  }
  return fleet;
}

/** @param {Fleet} fleet @param {ClusterMap} map */
function addCluster(fleet, { tree, nodes }) {
  const { cluster } = tree.basis;
  /** @type {Group} */
  const root = { id: groupId(cluster), cluster, name: cluster, path: cluster, level: "", usage: tree.total, basis: tree.basis, children: [], nodes: [] };
  fleet.clusters.push(root);
  fleet.groups.set(root.id, root);
  const members = new Map(nodes.map((node) => [node.name, { ...node, id: nodeId(cluster, node.name), cluster, parent: root, gangs: [] }]));
  /** @param {string[]} names */
  const named = (names) => names.toSorted(natural).flatMap((name) => members.get(name) ?? []);

  root.nodes = named(tree.unplacedNodes ?? []);
  for (const domain of tree.domains) {
    const parent = fleet.groups.get(groupId(cluster, { name: domain.parent })) ?? root;
    /** @type {Group} */
    const group = { id: groupId(cluster, domain), cluster, name: domain.value, path: domain.path, level: domain.level, usage: domain.usage, parent, children: [], nodes: named(domain.nodes) };
    parent.children.push(group);
    fleet.groups.set(group.id, group);
    for (const node of group.nodes) if (node.parent === root) node.parent = group;
  }
  for (const node of members.values()) fleet.nodes.set(node.id, node);
}

/** Gives each gang that has nodes the lowest mark that is free. @param {Gang[]} gangs @param {FleetGang[]} previous */
function markGangs(gangs, previous) {
  const marks = new Map(previous.map((gang) => [gang.id, gang.mark]));
  const marked = gangs.map((gang) => {
    const id = `gang/${gang.cluster}/${gang.namespace}/${gang.name}`;
    return { ...gang, id, mark: gang.nodes.length > 0 ? (marks.get(id) ?? -1) : -1 };
  });
  const taken = new Set(marked.map((gang) => gang.mark));
  let next = 0;
  for (const gang of marked) {
    if (gang.mark >= 0 || gang.nodes.length === 0) continue;
    while (taken.has(next)) next++;
    gang.mark = next++;
  }
  return marked;
}
