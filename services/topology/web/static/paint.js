// Draws one frame of the map. It skips what is off screen and leaves out detail that is too
// small to see, so a frame's cost is bounded by the screen more than by the fleet.

import { seen } from "./camera.js";
import { usableGpus } from "./fleet.js";
import { pitch, tileSize } from "./layout.js";
import { number, shortLevel } from "./text.js";

/** @import {Camera, Size} from "./camera.js" */
/** @import {FleetNode} from "./fleet.js" */
/** @import {Box, Layout, Rect, Tile} from "./layout.js" */
/** @import {Look} from "./looks.js" */

/**
 * What the panel wants the map to point out. All of it is by id.
 * @typedef {object} Marks
 * @property {Set<string>} [highlighted] if given, these nodes stand out and the others fade
 * @property {Map<string, Look>} [looks] for some nodes, in place of their own
 * @property {string[]} [evicting] nodes that lose pods, though their look does not say so
 * @property {[string, string][]} [moves] from node to node
 * @property {Map<string, string>} [short] the groups that fall short, with a text for each
 * @property {string[]} [outlined]
 *
 * @typedef {object} Scene
 * @property {Layout} layout
 * @property {(node: FleetNode) => Look} look
 * @property {Marks} marks
 * @property {Rect} [pointed] under the pointer or the keyboard's cursor
 */

// The widths of a tile, in CSS pixels, from which each detail is drawn.
const roundFrom = 12, textFrom = 15, nameFrom = 62;
/** The size of the smallest title, in CSS pixels. */
const leastTitle = 8;
const fadedAlpha = 0.2;
/** More would hide the map. The panel lists the moves too. */
const maxArrows = 300;

/** @param {Look} look */
const inkOn = (look) => `on-${look.tone.split("-")[0]}`;

export class Painter {
  /** @type {Map<string, string>} */
  #colors = new Map();
  /** Tiles that look alike are drawn once and then copied. @type {Map<string, OffscreenCanvas>} */
  #stamps = new Map();
  #stampSize = 0;
  #font = "";
  // Of the frame being drawn. Drawing is in device pixels, on which edges are sharp.
  #ratio = 1;
  #scale = 1;
  /** @type {Rect} */
  #visible = { x: 0, y: 0, w: 0, h: 0 };

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    this.ctx = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
  }

  /** Must be called when the theme has changed. */
  restyle() {
    this.#colors.clear();
    this.#stamps.clear();
  }

  /** @param {Scene | undefined} scene @param {Camera} camera @param {Size} screen */
  paint(scene, camera, screen) {
    const { canvas, ctx } = this;
    this.#ratio = devicePixelRatio;
    this.#scale = camera.scale * this.#ratio;
    this.#visible = seen(camera, screen);
    this.#font ||= getComputedStyle(canvas).fontFamily;
    const w = Math.round(screen.w * this.#ratio), h = Math.round(screen.h * this.#ratio);
    if (canvas.width !== w || canvas.height !== h) Object.assign(canvas, { width: w, height: h });
    ctx.fillStyle = this.#color("ground");
    ctx.fillRect(0, 0, w, h);
    if (!scene) return;

    ctx.textBaseline = "middle";
    /** @type {Tile[]} */
    const tiles = [];
    this.#box(scene.layout.root, scene.marks, tiles);
    // Arrows pass under the tiles: those of the plan stay legible, and the others are faded.
    for (const [from, to] of scene.marks.moves?.slice(0, maxArrows) ?? []) this.#arrow(scene.layout.places.get(from), scene.layout.places.get(to));
    this.#tiles(tiles, scene);
    for (const id of scene.marks.short?.keys() ?? []) this.#outline(scene.layout.places.get(id), "bad-text", true);
    for (const id of scene.marks.evicting ?? []) this.#outline(scene.layout.places.get(id), "bad");
    for (const id of scene.marks.outlined ?? []) this.#outline(scene.layout.places.get(id), "accent");
    this.#outline(scene.pointed, "text");
  }

  /** Resolves a colour of theme.css for the theme in force. @param {string} name */
  #color(name) {
    let color = this.#colors.get(name);
    if (!color) {
      this.canvas.style.color = `var(--${name})`;
      this.#colors.set(name, (color = getComputedStyle(this.canvas).color));
    }
    return color;
  }

  /** @param {Rect} r @returns {Rect} */
  #project(r) {
    const s = this.#scale, v = this.#visible;
    return { x: Math.round((r.x - v.x) * s), y: Math.round((r.y - v.y) * s), w: Math.round(r.w * s), h: Math.round(r.h * s) };
  }

  /** @param {Rect} r */
  #shows(r) {
    const v = this.#visible;
    return r.x < v.x + v.w && r.x + r.w > v.x && r.y < v.y + v.h && r.y + r.h > v.y;
  }

  /** @param {Box} box */
  #radius = (box) => Math.min(box.pad * this.#scale * 0.8, 12 * this.#ratio);

  /** Draws a box with those in it, and collects their tiles. @param {Box} box @param {Marks} marks @param {Tile[]} tiles */
  #box(box, marks, tiles) {
    if (!this.#shows(box)) return;
    const { ctx } = this, { group } = box;
    if (group) {
      const { x, y, w, h } = this.#project(box), radius = this.#radius(box);
      const leaf = group.children.length === 0;
      ctx.fillStyle = this.#color(leaf ? "leaf" : group.parent ? "branch" : "ground");
      if (radius < 3) {
        ctx.fillRect(x, y, w, h);
      } else {
        ctx.beginPath();
        ctx.roundRect(x + 0.5, y + 0.5, w - 1, h - 1, radius);
        ctx.fill();
        ctx.lineWidth = 1;
        ctx.strokeStyle = this.#color(group.basis?.stale ? "warn-text" : group.isOverlay ? "quiet" : "line");
        ctx.setLineDash(group.isOverlay ? [3 * this.#ratio, 3 * this.#ratio] : []);
        if (leaf || !group.parent) ctx.stroke();
        ctx.setLineDash([]);
      }
      this.#title(box, marks.short?.get(group.id));
    }
    for (const child of box.boxes) this.#box(child, marks, tiles);
    for (const tile of box.tiles) if (this.#shows(tile)) tiles.push(tile);
  }

  /** @param {Box} box @param {string} [shortfall] */
  #title(box, shortfall) {
    const { ctx } = this, { group } = box;
    if (!group) return;
    const head = box.head * this.#scale, least = leastTitle * this.#ratio;
    if (head < least) return;
    const size = Math.floor(Math.max(least, Math.min(head * 0.6, (group.parent ? (group.children.length > 0 ? 13 : 12) : 15) * this.#ratio)));
    const r = this.#project(box), inset = (box.pad + 1) * this.#scale, y = r.y + head * 0.54;
    ctx.textAlign = "left";
    ctx.font = `600 ${size}px ${this.#font}`;
    ctx.fillStyle = this.#color("text");
    const kind = group.isOverlay ? `${shortLevel(group.level)} ` : ""; // its name alone may be just an id
    const name = kind + this.#shorten(group.name, r.w - 2 * inset - ctx.measureText(kind).width);
    ctx.fillText(name, r.x + inset, y);

    const { gpus } = group.usage, freeGpus = usableGpus(group.usage);
    const room = r.w - 2 * inset - ctx.measureText(name).width - size / 2;
    const free = group.usage.nodes === 0 ? ["no nodes"] : gpus === 0 ? [] : [...(group.children.length > 0 ? [`${number(freeGpus)} of ${number(gpus)} GPUs free`] : []), `${number(freeGpus)} free`];
    const notes = shortfall ? [shortfall] : group.basis?.stale ? [`Stale: ${group.basis.staleReason}`, "Stale"] : free;
    ctx.font = `${notes === free ? 400 : 600} ${Math.min(size, 12 * this.#ratio)}px ${this.#font}`;
    ctx.fillStyle = this.#color(shortfall ? "bad-text" : notes === free ? "quiet" : "warn-text");
    ctx.textAlign = "right";
    ctx.fillText(notes.find((note) => ctx.measureText(note).width <= room) ?? "", r.x + r.w - inset, y);
  }

  /** Keeps the end of a name, which is where names differ. @param {string} text @param {number} room */
  #shorten(text, room) {
    const { width } = this.ctx.measureText(text);
    return width <= room ? text : `…${text.slice(Math.ceil(text.length * (1 - room / width)) + 2).replace(/^.?.?[-.]/, "")}`;
  }

  /** @param {Tile[]} tiles @param {Scene} scene */
  #tiles(tiles, { look, marks }) {
    const { ctx } = this;
    // Tiles never touch, however their places are rounded.
    const size = Math.max(1, Math.min(Math.round(tileSize * this.#scale), Math.floor(pitch * this.#scale) - 1));
    const named = size >= nameFrom * this.#ratio;
    if (size !== this.#stampSize || this.#stamps.size > 2000) this.#stamps.clear();
    this.#stampSize = size;
    ctx.textAlign = "center";
    ctx.font = `500 ${Math.round(Math.min(size / 6, 12 * this.#ratio))}px ${this.#font}`;
    for (const tile of tiles) {
      const { node } = tile, { x, y } = this.#project(tile), l = marks.looks?.get(node.id) ?? look(node);
      const highlighted = marks.highlighted?.has(node.id) ?? false;
      const ringed = highlighted && !l.sign && !marks.looks?.has(node.id); // a full node is grey, and would pass for a faded one
      ctx.globalAlpha = marks.highlighted && !highlighted ? fadedAlpha : 1;
      if (size >= roundFrom * this.#ratio || l.sign || ringed) ctx.drawImage(this.#stamp(l, size, ringed), x, y);
      else this.#fill(ctx, l, x, y, size);
      if (named) {
        ctx.fillStyle = this.#color(l.level > 0.8 ? inkOn(l) : "text");
        ctx.fillText(this.#shorten(node.name, size * 0.9), x + size / 2, y + size * 0.16);
      }
    }
    ctx.globalAlpha = 1;
  }

  /** @param {CanvasFillStrokeStyles & CanvasRect} ctx @param {Look} look @param {number} x @param {number} y @param {number} size */
  #fill(ctx, look, x, y, size) {
    const height = look.level > 0 && look.level < 1 ? Math.min(Math.ceil(look.level * size), size - 1) : look.level * size;
    if (height < size) {
      ctx.fillStyle = this.#color("tile");
      ctx.fillRect(x, y, size, size - height);
    }
    if (height > 0) {
      ctx.fillStyle = this.#color(look.tone);
      ctx.fillRect(x, y + size - height, size, height);
    }
  }

  /** @param {Look} look @param {number} size @param {boolean} ringed */
  #stamp(look, size, ringed) {
    const text = size >= textFrom * this.#ratio ? look.text : "";
    const key = `${look.tone} ${look.level} ${look.sign ?? text} ${ringed}`;
    let stamp = this.#stamps.get(key);
    if (stamp) return stamp;
    this.#stamps.set(key, (stamp = new OffscreenCanvas(size, size)));
    const ctx = /** @type {OffscreenCanvasRenderingContext2D} */ (stamp.getContext("2d"));
    ctx.roundRect(0, 0, size, size, size < roundFrom * this.#ratio ? 0 : Math.min(size / 5, 9 * this.#ratio));
    ctx.fill();
    ctx.globalCompositeOperation = "source-atop"; // unlike a clip, it has smooth corners
    this.#fill(ctx, look, 0, 0, size);
    if (ringed) {
      Object.assign(ctx, { lineWidth: Math.min(size / 2.5, size / 8 + 2 * this.#ratio), strokeStyle: this.#color("accent") }); // half of it is outside the tile
      ctx.stroke();
    }
    ctx.fillStyle = ctx.strokeStyle = this.#color(look.level === 1 ? inkOn(look) : look.sign ? "quiet" : "text");
    if (look.sign) {
      const span = Math.min(size, 22 * this.#ratio + size / 3);
      ctx.setTransform(span, 0, 0, span, (size - span) / 2, (size - span) / 2);
      Object.assign(ctx, { lineWidth: look.sign === "dot" ? 0.16 : 0.12, lineCap: "round" });
      ctx.stroke(signs[look.sign]);
    } else {
      Object.assign(ctx, { textAlign: "center", textBaseline: "middle", font: `600 ${Math.min(size * 0.46, 7 * this.#ratio + size / 5)}px ${this.#font}` });
      ctx.fillText(text, size / 2, size * 0.53, size * 0.9);
    }
    return stamp;
  }

  /** Draws an arc from the top of one tile to the top of another. @param {Rect | undefined} from @param {Rect | undefined} to */
  #arrow(from, to) {
    if (!from || !to || from === to) return;
    const { ctx } = this, [a, b] = [from, to].map((tile) => this.#project(tile)).map(({ x, y, w }) => ({ x: x + w / 2, y }));
    const bend = { x: (a.x + b.x) / 2, y: Math.min(a.y, b.y) - Math.hypot(b.x - a.x, b.y - a.y) / 4 };
    const back = Math.atan2(bend.y - b.y, bend.x - b.x), barb = 7 * this.#ratio;
    ctx.beginPath();
    ctx.moveTo(a.x, a.y);
    ctx.quadraticCurveTo(bend.x, bend.y, b.x, b.y);
    for (const turn of [-0.45, 0.45]) {
      ctx.moveTo(b.x, b.y);
      ctx.lineTo(b.x + barb * Math.cos(back + turn), b.y + barb * Math.sin(back + turn));
    }
    Object.assign(ctx, { lineWidth: 1.25 * this.#ratio, strokeStyle: this.#color("quiet") });
    ctx.stroke();
  }

  /** @param {Rect | Box | undefined} rect @param {string} color */
  #outline(rect, color, dashed = false) {
    if (!rect) return;
    const { ctx } = this, { x, y, w, h } = this.#project(rect), ratio = this.#ratio;
    const [out, radius] = "pad" in rect ? [0, this.#radius(rect)] : [2 * ratio, Math.min(w / 5, 9 * ratio)];
    ctx.beginPath();
    ctx.roundRect(x - out, y - out, w + 2 * out, h + 2 * out, radius + out);
    ctx.setLineDash(dashed ? [5 * ratio, 4 * ratio] : []);
    Object.assign(ctx, { lineWidth: 2 * ratio, strokeStyle: this.#color(color) });
    ctx.stroke();
    ctx.setLineDash([]);
  }
}

// On a tile of width 1.
const signs = {
  bang: new Path2D("M.5 .3V.54M.5 .72v.001"),
  cross: new Path2D("M.34 .34l.32 .32M.66 .34l-.32 .32"),
  dash: new Path2D("M.3 .5H.7"),
  dot: new Path2D("M.5 .5v.001"),
};
