// What is said in place of the map, or over it: loading, empty, failed, and the request for a token.

import { hasToken, setToken } from "./api.js";
import { element, h, show } from "./dom.js";
import { feed, needsToken, reload } from "./feed.js";
import { href, route } from "./route.js";
import { moment } from "./text.js";

const notice = element("notice", HTMLElement);
const dialog = element("sign-in", HTMLDialogElement);
const token = element("token", HTMLInputElement);

/** The refusal that the dialog was last opened for. @type {Error | undefined} */
let askedFor;

/** Returns what to say if there is no map to show. */
function instead() {
  const { fleet, error } = feed;
  const toLive = route.at && h("a.button", { href: href({ at: "" }) }, "Back to live");
  if (needsToken()) return [h("h2", {}, "This service needs a token"), h("button.primary", { type: "button" }, "Enter a token")];
  if (!fleet && error) {
    const retrying = (!route.at || error.code === "unavailable") && h("p.quiet", {}, "Trying again every few seconds.");
    return [h("h2", {}, route.at ? "That moment cannot be shown" : "The fleet cannot be loaded"), h("p", {}, error.message), retrying, toLive];
  }
  if (!fleet) return [h("span.spinner"), h("h2", {}, "Loading the fleet")];
  if (fleet.clusters.length > 0) return undefined;
  if (route.at) return [h("h2", {}, "No cluster was known at that moment"), toLive];
  return [h("h2", {}, "No clusters yet"), h("p", {}, "Start a watcher, and its cluster appears here."), h("code", {}, "isoline watcher --server ADDRESS --cluster NAME")];
}

/** Returns what to say over a map that is not up to date. */
function warning() {
  const { fleet, error, behind, at, loaded } = feed, age = `The map shows ${moment(at || loaded)}.`;
  if (fleet && error) return h("p.bad", {}, h("strong", {}, "Not updating. "), `${error.message}. ${age}`);
  if (fleet && behind) return h("p.warn", {}, h("strong", {}, "The service is slow to answer. "), age);
  return undefined;
}

export function showNotice() {
  const content = instead(), { error } = feed;
  notice.hidden = !content;
  show(notice, content && h("div", {}, content));
  show(element("banner", HTMLElement), warning());
  element("stage", HTMLElement).ariaBusy = String(route.at !== feed.at);

  if (!needsToken()) dialog.close();
  else if (error !== askedFor) {
    askedFor = error;
    element("refusal", HTMLElement).textContent = hasToken() ? `That token was refused: ${error?.message}` : "Ask whoever runs the service for a reader token.";
    dialog.showModal();
  }
}

export function startNotice() {
  notice.addEventListener("click", (e) => e.target instanceof HTMLButtonElement && dialog.showModal());
  dialog.addEventListener("submit", () => {
    setToken(token.value.trim());
    token.value = "";
    reload();
  });
}
