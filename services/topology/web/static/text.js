// Numbers, times and names in words.

/** @import {Key, Taint} from "./types.js" */

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const clock = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

/** @param {number} n */
export const number = (n) => whole.format(n);

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => (n === 1 ? noun : `${noun}s`);

/** Gives "1 node" or "2 nodes". @param {number} n @param {string} noun */
export const count = (n, noun) => `${number(n)} ${plural(n, noun)}`;

/** @param {string | number} amount */
export function bytes(amount) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(Number(amount), 1)) / 10), units.length - 1);
  return `${number(Number(amount) / 1024 ** power)} ${units[power]}`;
}

/** @param {string | number} millis */
export const cores = (millis) => String(Number(millis) < 1000 ? Number(millis) / 1000 : number(Number(millis) / 1000));

/** Gives a time in the reader's time zone. @param {string | number} time */
export const moment = (time) => (Number.isNaN(new Date(time).getTime()) ? String(time) : clock.format(new Date(time)));

/** Returns the last time before one of the log's, which counts in microseconds. @param {string} time in UTC */
export function justBefore(time) {
  const [seconds, fraction = ""] = time.slice(0, -1).split(".");
  const micros = Date.parse(`${seconds}Z`) * 1000 + Number(fraction.padEnd(6, "0").slice(0, 6)) - 1;
  return new Date(Math.floor(micros / 1000)).toISOString().replace("Z", `${String(micros % 1000).padStart(3, "0")}Z`);
}

/** Gives "not ready" for NODE_STATE_NOT_READY. @param {string} value @param {string} prefix */
export const word = (value, prefix) => value.slice(prefix.length + 1).toLowerCase().replaceAll("_", " ");

/** Gives "node/a" or "pod/default/b", as the command line does. @param {Key} key */
export const keyName = (key) => [word(key.kind, "KIND").replaceAll(" ", ""), key.namespace, key.name].filter(Boolean).join("/");

/** Gives a taint as kubectl does. @param {Taint} t */
export const taintText = (t) => `${t.key}${t.value && `=${t.value}`}:${t.effect}`;

/** Gives "rack" for example.com/rack, and "clique" for nvidia.com/gpu.clique. @param {string} level */
export const shortLevel = (level) => level.replace(/^.*[./]/, "");

/** Orders names with their numbers in numeric order. */
export const natural = new Intl.Collator("en", { numeric: true }).compare;
