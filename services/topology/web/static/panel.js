// The side panel: it shows the page that the route names, and has the map point out its subject.

import { element, h, show } from "./dom.js";
import { feed } from "./feed.js";
import { gangPage } from "./gang.js";
import { concernPage, concerns } from "./glance.js";
import { fleetPage, groupPage } from "./group.js";
import { wantOlder } from "./history.js";
import { reveal, setMarks } from "./map.js";
import { nodePage } from "./node.js";
import { failure } from "./parts.js";
import { placePage, showPlaceForm, startPlaceForm } from "./place.js";
import { forgetPlan, planPage, planQuestion } from "./plan.js";
import { href, route } from "./route.js";
import { searchPage, startSearch } from "./search.js";
import { workloadPage } from "./workload.js";

/** @import {Fleet} from "./fleet.js" */
/** @import {Page} from "./parts.js" */

const sheet = element("sheet", HTMLElement);
const panel = element("panel", HTMLElement);

/** Names the page on show, apart from its time. */
let shown = "";
/** Whether that page has yet to bring its subject into sight. A link with a camera overrules it. */
let unrevealed = false;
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
  if (kind === "gang" && rest[1]) return gangPage(fleet, cluster, rest[0], rest[1]);
  if (kind === "workload" && rest[2]) return workloadPage(fleet, cluster, rest.slice(1).join("/"));
  if ((kind === "domain" || kind === "cluster") && cluster) return groupPage(fleet, cluster, rest.join("/"));
  return fleetPage(fleet);
}

/** Brings the panel up to date. Of calls that overlap, the last wins. */
export function showPanel() {
  const placing = route.panel === "place" && !route.q;
  showPlaceForm(placing);
  show(element("tabs", HTMLElement),
    h("a", { href: href({ panel: "", q: "" }), "aria-current": !placing && "page" }, "Explore"),
    h("a", { href: href({ panel: "place", q: "" }), "aria-current": placing && "page" }, "Place a workload"));

  const name = JSON.stringify([route.q, route.panel, route.open, route.plan, route.manifest]);
  if (name !== shown) {
    [shown, unrevealed] = [name, !route.view];
    forgetPlan();
    panel.ariaBusy = "true";
    if (panel.contains(document.activeElement)) sheet.focus();
    sheet.scrollTop = 0;
  }
  return (settled = fill(++turn));
}

/** @param {number} myTurn */
async function fill(myTurn) {
  const { fleet } = feed;
  if (fleet && feed.at !== route.at) return; // the feed will call again
  /** @type {Page} */
  const page = fleet ? await pageOf(fleet).catch((error) => ({ title: "", content: [failure(error)] })) : { title: "", content: [] };
  if (myTurn !== turn) return;
  show(panel, ...page.content);
  panel.ariaBusy = fleet || feed.error ? null : "true";
  document.title = page.title ? `${page.title} · Isoline` : "Isoline";
  setMarks(page.marks ?? {});
  if (unrevealed && page.subject) {
    unrevealed = false;
    reveal(page.subject);
  }
}

export function startPanel() {
  startSearch(() => settled.then(() => /** @type {HTMLElement | null} */ (panel.querySelector("a.row"))));
  startPlaceForm(() => {
    shown = "";
    showPanel();
  });
  panel.addEventListener("click", (e) => {
    if (!(e.target instanceof Element) || e.target.id !== "older") return;
    wantOlder();
    showPanel();
  });
}
