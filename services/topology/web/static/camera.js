// What part of the layout is on screen.

/** @import {Rect} from "./layout.js" */

/**
 * The point of the layout at the middle of the screen, and the CSS pixels to one of its units.
 * @typedef {{x: number, y: number, scale: number}} Camera
 * @typedef {{w: number, h: number}} Size
 */

const maxScale = 6;
const margin = 18;

/** Returns the camera that shows a rectangle whole. @param {Rect} r @param {Size} screen @returns {Camera} */
export function framing(r, screen, largest = 2.6) {
  const scale = Math.min((screen.w - 2 * margin) / r.w, (screen.h - 2 * margin) / r.h, largest);
  return { x: r.x + r.w / 2, y: r.y + r.h / 2, scale: Math.max(scale, 0.001) };
}

/** Keeps a camera near the layout. @param {Camera} c @param {Rect} whole @param {Size} screen @returns {Camera} */
export function confine(c, whole, screen) {
  /** @param {number} n @param {number} least @param {number} most */
  const clamp = (n, least, most) => Math.min(Math.max(n, least), most);
  return { x: clamp(c.x, 0, whole.w), y: clamp(c.y, 0, whole.h), scale: clamp(c.scale, framing(whole, screen).scale / 2, maxScale) };
}

/** Slides a camera so that it sees as little beyond the layout as it can. @param {Camera} c @param {Rect} whole @param {Size} screen @returns {Camera} */
export function fillScreen(c, whole, screen) {
  /** @param {number} middle @param {number} length @param {number} pixels */
  const slide = (middle, length, pixels) => {
    const half = Math.min((pixels / 2 - margin) / c.scale, length / 2);
    return Math.min(Math.max(middle, half), length - half);
  };
  return { x: slide(c.x, whole.w, screen.w), y: slide(c.y, whole.h, screen.h), scale: c.scale };
}

/** Zooms about a point of the layout, which stays where it is on screen. @param {Camera} c @param {number} factor @param {{x: number, y: number}} about @returns {Camera} */
export function zoomed(c, factor, about) {
  const scale = Math.min(c.scale * factor, maxScale);
  return { x: about.x + ((c.x - about.x) * c.scale) / scale, y: about.y + ((c.y - about.y) * c.scale) / scale, scale };
}

/** Returns what a camera sees. @param {Camera} c @param {Size} screen @returns {Rect} */
export const seen = (c, screen) => ({ x: c.x - screen.w / 2 / c.scale, y: c.y - screen.h / 2 / c.scale, w: screen.w / c.scale, h: screen.h / c.scale });

/** @param {Rect} outer @param {Rect} r */
export const contains = (outer, r) => r.x >= outer.x && r.y >= outer.y && r.x + r.w <= outer.x + outer.w && r.y + r.h <= outer.y + outer.h;

/** Returns a step of the flight from a to b, for t from 0 to 1. @param {Camera} a @param {Camera} b @param {number} t @returns {Camera} */
export function between(a, b, t) {
  /** @param {number} from @param {number} to */
  const mix = (from, to) => to + (from - to) * (1 - t) ** 3;
  return { x: mix(a.x, b.x), y: mix(a.y, b.y), scale: 1 / mix(1 / a.scale, 1 / b.scale) };
}

/** @param {Camera} c */
export const formatCamera = (c) => `${Math.round(c.x)},${Math.round(c.y)},${Number(c.scale.toPrecision(3))}`;

/** @param {string} text @returns {Camera | undefined} */
export function parseCamera(text) {
  const [x, y, scale] = text.split(",").map(Number);
  return [x, y, scale].every(Number.isFinite) && scale > 0 ? { x, y, scale } : undefined;
}
