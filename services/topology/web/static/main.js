// Starts the page. All that it shows is a function of the route and the feed, and is shown
// again when either changes.

import { element, h, show } from "./dom.js";
import { feed, lacksWorkloads, reload, startFeed } from "./feed.js";
import { showGlance } from "./glance.js";
import { modeOf, modes, swatch } from "./looks.js";
import { followRoute, restyle, setFleet, startMap } from "./map.js";
import { showNotice, startNotice } from "./notice.js";
import { refreshPanel, showPanel, startPanel } from "./panel.js";
import { href, onRoute, route } from "./route.js";
import { showSearch } from "./search.js";
import { startTheme } from "./theme.js";
import { showTimeline, startTimeline } from "./timeline.js";

function showFrame() {
  const { fleet } = feed, mode = modeOf(route.color);
  show(element("modes", HTMLElement), [...modes].map(([color, m]) => h("a", { href: href({ color }), "aria-current": m === mode && "true" }, m.name)));
  show(element("legend", HTMLElement), fleet && mode.legend(fleet).map(([look, text]) => h("li", {}, swatch(look), text)));
  showSearch();
  showGlance(fleet);
  showTimeline();
  showNotice();
}

startMap();
startTheme(restyle);
startPanel();
startTimeline();
startNotice();
onRoute((before) => {
  followRoute(location.hash === "" || (before.open !== "" && route.open === "" && route.view === ""));
  if (JSON.stringify({ ...before, view: "" }) === JSON.stringify({ ...route, view: "" })) return;
  if (route.at !== before.at || lacksWorkloads()) reload();
  showFrame();
  showPanel();
});
startFeed(async (changed) => {
  showFrame();
  if (changed) setFleet(feed.fleet);
  refreshPanel(changed);
});
showFrame();
showPanel();
