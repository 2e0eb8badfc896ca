// The map on the page: its camera, and the pointer and keys that move it.

import { between, confine, contains, fillScreen, formatCamera, framing, parseCamera, seen, zoomed } from "./camera.js";
import { element, h, show } from "./dom.js";
import { pathTo, usableGpus } from "./fleet.js";
import { bounds, hit, layOut, neighbour, tileSize } from "./layout.js";
import { describe, modeOf } from "./looks.js";
import { Painter } from "./paint.js";
import { adjust, go, route } from "./route.js";
import { count, number } from "./text.js";

/** @import {Camera} from "./camera.js" */
/** @import {Fleet} from "./fleet.js" */
/** @import {Box, Layout, Rect, Tile} from "./layout.js" */
/** @import {Marks} from "./paint.js" */

// The layout does not follow the window, so that a link shows the same place to everyone.
const aspect = 1.6;
const flightMillis = 280;
const zoomStep = 1.6;

const canvas = element("map", HTMLCanvasElement);
const tip = element("tip", HTMLElement);
const painter = new Painter(canvas);
const screen = { w: 1, h: 1 };

/** @type {Layout | undefined} */
let layout;
/** @type {Marks} */
let marks = {};
/** Absent while the map shows everything, and keeps doing so as the fleet or the window changes. @type {Camera | undefined} */
let camera;
/** @type {{from: Camera, start: number} | undefined} */
let flight;
/** @type {Tile | Box | undefined} */
let pointed;
/** What was last selected on the map itself, and so needs no revealing. */
let picked = "";
let frame = 0, saving = 0;

/** Where the camera is, or is flying to. @returns {Camera} */
const target = () => (!layout ? { x: 0, y: 0, scale: 1 } : camera ? confine(camera, layout.root, screen) : framing(layout.root, screen));

/** Where the camera is at this instant. */
function current() {
  const t = flight ? (performance.now() - flight.start) / flightMillis : 1;
  if (t >= 1) flight = undefined;
  return flight ? between(flight.from, target(), t) : target();
}

function draw() {
  frame = 0;
  painter.paint(layout && { layout, look: modeOf(route.color).look, marks, pointed }, current(), screen);
  if (flight) redraw();
}

const redraw = () => (frame ||= requestAnimationFrame(draw));

/** @param {Camera | undefined} next */
function move(next, fly = false) {
  flight = fly && !matchMedia("(prefers-reduced-motion)").matches ? { from: current(), start: performance.now() } : undefined;
  camera = next;
  tip.hidden = true;
  redraw();
  clearTimeout(saving); // browsers limit how often the address may change
  saving = setTimeout(() => adjust({ view: camera ? formatCamera(target()) : "" }), 200);
}

/** @param {Tile | Box} item */
const idOf = (item) => ("node" in item ? item.node.id : (item.group?.id ?? ""));

/** @param {Fleet | undefined} fleet */
export function setFleet(fleet) {
  layout = fleet?.clusters.length ? layOut(fleet, aspect) : undefined;
  pointed = pointed && /** @type {Tile | Box | undefined} */ (layout?.places.get(idOf(pointed)));
  if (pointed) show(tip, caption(pointed));
  else tip.hidden = true;
  redraw();
}

/** @param {Marks} next */
export function setMarks(next) {
  marks = next;
  redraw();
}

export function restyle() {
  painter.restyle();
  redraw();
}

/** Moves the camera to where the route has it. If it has none, the camera stays, unless home is true. */
export function followRoute(home = false) {
  const wanted = parseCamera(route.view);
  if (wanted ? !camera || formatCamera(target()) !== route.view : camera) move(wanted ?? (home ? undefined : camera), true);
}

/** Brings nodes and groups into sight, at a size that can be read. @param {string[]} ids */
export function reveal(ids) {
  const rect = bounds(ids.flatMap((id) => layout?.places.get(id) ?? []));
  if (rect && (!picked || picked !== route.open)) bringIn(rect);
  picked = "";
}

/** @param {Rect} rect */
function bringIn(rect) {
  const now = target(), readable = 22 / tileSize;
  const framed = framing(rect, screen, Math.max(now.scale, readable));
  if (layout && (!contains(seen(now, screen), rect) || now.scale < framed.scale * 0.7)) move(fillScreen(framed, layout.root, screen), true);
}

/** @param {Tile | Box} item */
function caption(item) {
  if ("node" in item) return [h("strong", {}, item.node.name), h("span", {}, describe(item.node)), h("span.quiet", {}, pathTo(item.node.parent).map((g) => g.name).join(" › "))];
  const usage = item.group?.usage;
  return usage ? [h("strong", {}, item.group?.name), h("span", {}, `${count(usage.nodes, "node")}, ${number(usableGpus(usage))} of ${count(usage.gpus, "GPU")} free`)] : [];
}

/** Outlines an item, and names it beside a point on the screen. @param {Tile | Box | undefined} item */
function point(item, x = 0, y = 0) {
  if (item !== pointed) redraw();
  pointed = item;
  tip.hidden = !item;
  if (!item) return;
  show(tip, caption(item));
  const below = y + 18 + tip.offsetHeight < screen.h;
  tip.style.translate = `${Math.max(0, Math.min(x + 14, screen.w - tip.offsetWidth - 8))}px ${below ? y + 18 : y - tip.offsetHeight - 10}px`;
}

/** Returns the point of the layout under a point on the screen. @param {{offsetX: number, offsetY: number}} e */
function locate({ offsetX, offsetY }) {
  const c = current(), { x, y } = seen(c, screen);
  return { x: x + offsetX / c.scale, y: y + offsetY / c.scale };
}

/** @param {MouseEvent} e */
const itemAt = (e) => layout && hit(layout.root, locate(e).x, locate(e).y);

/** Selects an item where it is. @param {Tile | Box | undefined} item */
function open(item) {
  picked = item ? idOf(item) : "";
  go({ open: picked, panel: "", q: "" });
}

function listenToPointers() {
  /** @type {Map<number, {offsetX: number, offsetY: number}>} */
  const down = new Map();
  let travelled = 0;
  canvas.addEventListener("pointerdown", (e) => {
    if (e.button !== 0) return;
    canvas.setPointerCapture(e.pointerId);
    down.set(e.pointerId, { offsetX: e.offsetX, offsetY: e.offsetY });
    travelled = 0;
  });
  canvas.addEventListener("pointermove", (e) => {
    const last = down.get(e.pointerId);
    if (!last) return point(itemAt(e), e.offsetX, e.offsetY);
    const other = [...down.values()].find((p) => p !== last);
    const dx = e.offsetX - last.offsetX, dy = e.offsetY - last.offsetY, c = current();
    down.set(e.pointerId, { offsetX: e.offsetX, offsetY: e.offsetY });
    if ((travelled += Math.hypot(dx, dy)) < 4) return;
    if (!other) return move({ x: c.x - dx / c.scale, y: c.y - dy / c.scale, scale: c.scale });
    /** @param {typeof last} p */
    const span = (p) => Math.max(1, Math.hypot(p.offsetX - other.offsetX, p.offsetY - other.offsetY));
    move(zoomed(c, span(e) / span(last), locate(other)));
  });
  canvas.addEventListener("lostpointercapture", (e) => down.delete(e.pointerId));
  canvas.addEventListener("pointerleave", () => point(undefined));
  canvas.addEventListener("click", (e) => travelled < 4 && open(itemAt(e)));
  canvas.addEventListener("dblclick", (e) => {
    const item = itemAt(e);
    move(item && framing(item, screen, 4), true);
  });
  canvas.addEventListener("wheel", (e) => {
    e.preventDefault();
    const pixels = e.deltaY * (e.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
    move(zoomed(current(), Math.exp(-pixels / (e.ctrlKey ? 100 : 500)), locate(e))); // a pinch comes with ctrlKey
  }, { passive: false });
}

/** Moves the keyboard's cursor, which starts at the selected node or the first in sight. @param {number} dx @param {number} dy */
function step(dx, dy) {
  if (!layout) return;
  const sight = seen(target(), screen);
  const next = pointed && "node" in pointed
    ? (neighbour(layout, pointed, dx, dy) ?? pointed)
    : (layout.tiles.find((t) => t.node.id === route.open) ?? layout.tiles.find((t) => contains(sight, t)) ?? layout.tiles.at(0));
  if (!next) return;
  bringIn(next);
  const c = target(), { x, y } = seen(c, screen);
  point(next, (next.x + next.w / 2 - x) * c.scale, (next.y + next.h - y) * c.scale - 10);
  show(element("spoken", HTMLElement), `${next.node.name}, in ${next.node.parent.name}: ${describe(next.node)}`);
}

function listenToKeys() {
  /** @param {number} factor */
  const zoom = (factor) => move(zoomed(target(), factor, target()), true);
  /** @type {Record<string, () => void>} */
  const actions = {
    ArrowLeft: () => step(-1, 0), ArrowRight: () => step(1, 0), ArrowUp: () => step(0, -1), ArrowDown: () => step(0, 1),
    Enter: () => pointed && open(pointed),
    Escape: () => open(undefined),
    "+": () => zoom(zoomStep), "=": () => zoom(zoomStep), "-": () => zoom(1 / zoomStep), 0: () => move(undefined, true),
  };
  canvas.addEventListener("keydown", (e) => {
    if (e.ctrlKey || e.metaKey || e.altKey || !Object.hasOwn(actions, e.key)) return;
    e.preventDefault();
    actions[e.key]();
  });
  canvas.addEventListener("blur", () => point(undefined));
  for (const [id, key] of [["zoom-in", "+"], ["zoom-out", "-"], ["zoom-all", "0"]]) element(id, HTMLElement).addEventListener("click", actions[key]);
}

export function startMap() {
  camera = parseCamera(route.view);
  listenToPointers();
  listenToKeys();
  const measure = () => Object.assign(screen, { w: Math.max(1, canvas.clientWidth), h: Math.max(1, canvas.clientHeight) });
  measure();
  new ResizeObserver(() => {
    measure();
    draw();
  }).observe(canvas);
}
