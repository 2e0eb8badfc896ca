// Arranges groups as nested boxes of tiles, one tile for each node. The same tree always
// gives the same picture. A node in several hierarchies gets a tile in each. An overlay is a
// box in the narrowest group that holds it, and takes over that group's own tiles of its nodes.

/** @import {Fleet, FleetNode, Group} from "./fleet.js" */

/**
 * @typedef {{x: number, y: number, w: number, h: number}} Rect
 * @typedef {Rect & {node: FleetNode}} Tile
 * @typedef {Rect & {group?: Group, head: number, pad: number, boxes: Box[], tiles: Tile[]}} Box
 *   head is the height kept for its title. A box without a group only holds others together.
 * @typedef {{root: Box, tiles: Tile[], places: Map<string, Rect>}} Layout
 */

export const tileSize = 20;
/** From one tile to the next. */
export const pitch = 23;
const leafPad = 7;
const leafHead = 21;
const leastWidth = 4 * pitch - (pitch - tileSize);

/** @param {Fleet} fleet @param {number} aspect the width that the whole should have for a height of 1 @returns {Layout} */
export function layOut(fleet, aspect) {
  // With the whole fleet on screen, the name of even its smallest cluster can be read.
  const clusterHead = Math.max(leafHead + 8, (Math.sqrt(fleet.nodes.size) * pitch) / 18);
  const clusters = fleet.clusters.map((cluster) => groupBox(cluster, fleet.clusters.length === 1 ? aspect : 1.5, clusterHead));
  /** @type {Layout} */
  const layout = { root: pack(clusters, aspect, Math.max(0, ...clusters.map((box) => box.pad)) * 1.5), tiles: [], places: new Map() };
  settle(layout, layout.root, 0, 0);
  return layout;
}

/** @param {Group} group @param {number} aspect @param {number} clusterHead @returns {Box} */
function groupBox(group, aspect, clusterHead) {
  const boxes = [...group.children, ...group.overlays].map((child) => groupBox(child, 1.5, clusterHead));
  const nodes = group.nodes.filter((node) => !node.overlays.some((overlay) => overlay.parent === group));
  if (nodes.length > 0 || boxes.length === 0) boxes.push(grid(nodes));
  // Margins and titles grow with a box, so that those of the wider levels can be read from afar.
  const side = Math.sqrt(boxes.reduce((sum, box) => sum + box.w * box.h, 0));
  const pad = Math.max(leafPad, group.parent ? side / 55 : clusterHead / 3.5);
  const head = group.parent ? Math.max(leafHead, Math.min(side / 8, clusterHead * 0.85)) : clusterHead;
  const inner = pack(boxes, aspect, pad);
  if (!group.parent) inner.w = Math.max(inner.w, 5.5 * head); // space for the name
  Object.assign(inner, { x: pad, y: head });
  return { x: 0, y: 0, w: inner.w + 2 * pad, h: inner.h + head + pad, group, head, pad, boxes: [inner], tiles: [] };
}

/** @param {FleetNode[]} nodes @returns {Box} */
function grid(nodes) {
  const rows = Math.max(1, Math.round(Math.sqrt(nodes.length / 2)));
  const columns = Math.max(4, Math.ceil(nodes.length / rows));
  const tiles = nodes.map((node, i) => ({ x: (i % columns) * pitch, y: Math.floor(i / columns) * pitch, w: tileSize, h: tileSize, node }));
  const last = tiles.at(-1)?.y ?? 0;
  return { x: 0, y: 0, w: Math.max(leastWidth, (columns - 1) * pitch + tileSize), h: last + tileSize, head: 0, pad: 0, boxes: [], tiles };
}

/** Puts boxes in rows, in order, at the width that shows them largest. @param {Box[]} boxes @param {number} aspect @param {number} gap @returns {Box} */
function pack(boxes, aspect, gap) {
  let best = { limit: 0, cost: Infinity };
  let limit = -gap;
  for (const box of boxes) {
    limit += box.w + gap;
    const { w, h } = flow(boxes, limit, gap);
    const cost = Math.max(w / aspect, h) + Math.sqrt(w * h) / 2; // the second term dislikes a ragged last row
    if (cost < best.cost) best = { limit, cost };
    if (limit / aspect > best.cost) break;
  }
  return { x: 0, y: 0, ...flow(boxes, best.limit, gap), head: 0, pad: 0, boxes, tiles: [] };
}

/** @param {Box[]} boxes @param {number} limit @param {number} gap */
function flow(boxes, limit, gap) {
  let x = 0, y = 0, w = 0, h = 0;
  /** @type {Box | undefined} */
  let last;
  for (const box of boxes) {
    if (last && last.y + last.h + gap + box.h <= h && last.x + box.w <= limit + 0.01) { // small boxes stack beside a tall one
      Object.assign(box, { x: last.x, y: last.y + last.h + gap });
    } else {
      if (x > 0 && x + box.w > limit + 0.01) [x, y] = [0, h + gap];
      Object.assign(box, { x, y });
    }
    w = Math.max(w, box.x + box.w);
    h = Math.max(h, box.y + box.h);
    x = Math.max(x, box.x + box.w + gap);
    last = box;
  }
  return { w, h };
}

/** Makes positions absolute, and indexes them. @param {Layout} layout @param {Box} box @param {number} x @param {number} y */
function settle(layout, box, x, y) {
  box.x += x;
  box.y += y;
  if (box.group) layout.places.set(box.group.id, box);
  for (const child of box.boxes) settle(layout, child, box.x, box.y);
  for (const tile of box.tiles) {
    tile.x += box.x;
    tile.y += box.y;
    layout.tiles.push(tile);
    if (!layout.places.has(tile.node.id)) layout.places.set(tile.node.id, tile);
  }
}

/** Returns the tile at a point, or else the narrowest group's box. @param {Box} box @param {number} x @param {number} y @returns {Tile | Box | undefined} */
export function hit(box, x, y) {
  const slack = (pitch - tileSize) / 2;
  /** @param {Rect} r */
  const holds = (r) => x >= r.x - slack && x < r.x + r.w + slack && y >= r.y - slack && y < r.y + r.h + slack;
  if (!holds(box)) return undefined;
  const child = box.boxes.find(holds);
  return box.tiles.find(holds) ?? (child && hit(child, x, y)) ?? (box.group && box);
}

/** Returns the nearest tile in a direction, preferring those in line. @param {Layout} layout @param {Rect} from @param {number} dx @param {number} dy */
export function neighbour(layout, from, dx, dy) {
  let best, least = Infinity;
  for (const tile of layout.tiles) {
    const ahead = (tile.x - from.x) * dx + (tile.y - from.y) * dy;
    const aside = Math.abs((tile.x - from.x) * dy + (tile.y - from.y) * dx);
    if (ahead >= tileSize && ahead + 4 * aside < least) [best, least] = [tile, ahead + 4 * aside];
  }
  return best;
}

/** Returns the least rectangle around some others. @param {Rect[]} rects @returns {Rect | undefined} */
export function bounds(rects) {
  return rects.length === 0 ? undefined : rects.reduce((a, b) => {
    const x = Math.min(a.x, b.x), y = Math.min(a.y, b.y);
    return { x, y, w: Math.max(a.x + a.w, b.x + b.w) - x, h: Math.max(a.y + a.h, b.y + b.h) - y };
  });
}
