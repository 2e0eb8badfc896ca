// The slider for time, from the oldest entry of the log to now.

import { element } from "./dom.js";
import { feed } from "./feed.js";
import { adjust, go, route } from "./route.js";
import { moment } from "./text.js";

const live = element("live", HTMLButtonElement);
const slider = element("slider", HTMLInputElement);
const exact = element("moment", HTMLInputElement);

// The time is in the route only once the slider has rested, as each time is a query.
const restMillis = 150;
let resting = 0;
let dragging = false;
/** The route's time when the field last had it. While that holds, a reader's typing is left alone. */
let inField = "";

/** @param {number} millis */
const iso = (millis) => new Date(millis).toISOString().replace(".000", "");

/** Gives a time as a datetime-local input takes it. @param {number} millis */
const local = (millis) => new Date(millis - new Date(millis).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

function liveState() {
  if (route.at) return "past";
  if (feed.error) return "offline";
  if (!feed.fleet || feed.at) return "connecting";
  return feed.behind ? "behind" : "live";
}

export function showTimeline() {
  const starts = feed.statuses.flatMap((s) => (s.earliestTime ? Date.parse(s.earliestTime) : []));
  const now = Math.max(Date.now(), ...feed.statuses.map((s) => Date.parse(s.basis.time ?? "") || 0)); // the reader's clock may be behind
  const at = Date.parse(route.at) || now;
  const state = liveState();
  live.className = state;
  live.textContent = { past: "Back to live", offline: "Offline", behind: "Behind", live: "Live", connecting: "Connecting" }[state];
  live.ariaDisabled = String(!route.at);
  slider.disabled = exact.disabled = starts.length === 0;
  element("earliest", HTMLElement).textContent = starts.length > 0 ? `History from ${moment(Math.min(...starts))}` : "";
  if (document.activeElement !== exact || route.at !== inField) exact.value = local(at);
  inField = route.at;
  if (dragging || resting) return;
  slider.min = String(Math.ceil(Math.min(now - 1000, ...starts) / 1000));
  slider.max = String(Math.ceil(now / 1000));
  slider.value = String(Math.ceil(at / 1000));
  slider.ariaValueText = route.at ? moment(at) : "now";
}

export function startTimeline() {
  live.addEventListener("click", () => route.at && go({ at: "" }));
  slider.addEventListener("pointerdown", () => (dragging = true));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (dragging = false));
  slider.addEventListener("input", () => {
    const millis = slider.valueAsNumber * 1000, at = slider.value === slider.max ? "" : iso(millis);
    exact.value = local(millis);
    clearTimeout(resting);
    resting = setTimeout(() => {
      resting = 0;
      (route.at ? adjust : go)({ at });
    }, restMillis);
  });
  exact.addEventListener("change", () => {
    const millis = Date.parse(exact.value);
    if (!(millis > 0)) return;
    inField = iso(millis);
    (route.at ? adjust : go)({ at: inField });
  });
}
