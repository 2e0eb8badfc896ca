// The side panel: it shows the page that the route names, and has the map point out its subject.

import { element, h, show } from "./dom.js";
import { feed } from "./feed.js";
import { gangPage } from "./gang.js";
import { concernPage, concerns } from "./glance.js";
import { fleetPage, groupPage } from "./group.js";
import { wantOlder } from "./history.js";
import { reveal, setMarks } from "./map.js";
import { nodePage } from "./node.js";
import { restAfter, slowAfter } from "./pace.js";
import { failure, resetRows, wantMoreRows } from "./parts.js";
import { placePage, showPlaceForm, startPlaceForm } from "./place.js";
import { forgetPlan, planPage, planQuestion } from "./plan.js";
import { href, route } from "./route.js";
import { searchPage, startSearch } from "./search.js";
import { workloadPage } from "./workload.js";

/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */

const sheet = element("sheet", HTMLElement);
const panel = element("panel", HTMLElement);
const slow = element("slow", HTMLElement);

/** Names the page on show, apart from its time. */
let shown = "";
/** Whether that page has yet to be drawn for the first time. */
let opening = false;
/** Whether it has yet to bring its subject into sight on the map. A link with a camera overrules it. */
let unrevealed = false;
/** Busy lasts while the page loads and through the rest after that. Outdated means that the fleet changed meanwhile. */
let busy = false, outdated = false;
let turn = 0;
let settled = Promise.resolve();

/** @param {Fleet} fleet @returns {Promise<Page>} */
async function pageOf(fleet) {
  const concern = concerns.get(route.panel), [kind, cluster, ...rest] = route.open.split("/");
  if (route.q) return searchPage(fleet, route.q);
  const question = route.plan && planQuestion(fleet);
  if (question) return planPage(question);
  if (route.panel === "place") return placePage();
  if (concern) return concernPage(fleet, concern);
  if (kind === "node" && rest[0]) return nodePage(fleet, cluster, rest.join("/"));
  if (kind === "gang" && rest[1]) return gangPage(fleet, cluster, rest);
  if (kind === "workload" && rest[2]) return workloadPage(fleet, cluster, rest.slice(1).join("/"));
  if ((kind === "domain" || kind === "cluster") && cluster) return groupPage(fleet, cluster, rest.join("/"));
  return fleetPage(fleet);
}

/** Shows the page that the route names, at once. Of calls that overlap, the last wins. */
export function showPanel() {
  const placing = route.panel === "place" && !route.q;
  showPlaceForm(placing);
  show(element("tabs", HTMLElement),
    h("a", { href: href({ panel: "", q: "" }), "aria-current": !placing && "page" }, "Explore"),
    h("a", { href: href({ panel: "place", q: "" }), "aria-current": placing && "page" }, "Place a workload"));
  document.body.classList.toggle("listing", route.q !== "" || concerns.has(route.panel));

  const name = JSON.stringify([route.q, route.panel, route.open, route.plan, route.manifest]);
  if (name !== shown) {
    [shown, opening, unrevealed] = [name, true, !route.view];
    resetRows();
    panel.ariaBusy = "true";
    if (panel.contains(document.activeElement)) sheet.focus({ preventScroll: true });
    sheet.scrollTop = 0;
  }
  return (settled = fill(++turn));
}

/**
 * Loads the page again if the fleet has changed, or if the page has more than the fleet to go by.
 * It lets a load under way finish, so a slow page still shows in a fleet that never stops changing.
 * @param {boolean} fleetChanged
 */
export function refreshPanel(fleetChanged) {
  if (!fleetChanged && !concerns.has(route.panel) && !panel.querySelector(".failure")) return;
  if (busy) outdated = true;
  else showPanel();
}

/** @param {number} myTurn */
async function fill(myTurn) {
  const { fleet } = feed, start = performance.now();
  busy = outdated = false;
  if (fleet && feed.at !== route.at) return; // the feed will call again
  busy = true;
  const overdue = setTimeout(() => myTurn === turn && (slow.hidden = false), slowAfter);
  /** @type {Page} */
  let page = fleet ? await pageOf(fleet).catch((error) => ({ title: "", content: [failure(error)] })) : { title: "", content: [] };
  if (page.complete) {
    if (myTurn === turn && opening) draw(page);
    page = await page.complete;
  }
  clearTimeout(overdue);
  if (myTurn !== turn) return;
  slow.hidden = true;
  setTimeout(() => {
    if (myTurn !== turn) return;
    busy = false;
    if (outdated) showPanel();
  }, restAfter(start));
  draw(page);
}

/** @param {Page} page */
function draw(page) {
  show(panel, ...page.content);
  panel.ariaBusy = feed.fleet || feed.error ? null : "true";
  document.title = page.title ? `${page.title} · Isoline` : "Isoline";
  setMarks(page.marks ?? {});
  if (opening && panel.firstElementChild) {
    opening = false;
    if (page.title) panel.firstElementChild.scrollIntoView({ block: "nearest" }); // in a narrow window it may be off screen
  }
  if (unrevealed && page.subject) {
    unrevealed = false;
    reveal(page.subject);
  }
}

/** @param {Element} target */
async function clicked(target) {
  if (target.matches(".plan")) {
    forgetPlan();
  } else if (target.matches("#older")) {
    wantOlder();
    showPanel();
  } else if (target.matches(".more")) {
    const item = target.parentElement; // the first new row takes the button's place in it
    wantMoreRows();
    await showPanel();
    item?.querySelector("a")?.focus();
  }
}

export function startPanel() {
  startSearch(async () => {
    if (opening) await settled;
    return /** @type {HTMLElement | null} */ (panel.querySelector("a.row"));
  });
  startPlaceForm(() => {
    shown = "";
    showPanel();
  });
  panel.addEventListener("click", (e) => e.target instanceof Element && clicked(e.target));
}
