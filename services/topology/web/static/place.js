// The form for a manifest, and the panel's page on where it would be placed.

import { asCallError, call } from "./api.js";
import { element, h } from "./dom.js";
import { feed } from "./feed.js";
import { groupId } from "./fleet.js";
import { podRow } from "./gang.js";
import { landingLooks } from "./looks.js";
import { callout, list, planLinks, remarks, section, shortfalls, shortMarks } from "./parts.js";
import { go, maxLinkedManifest, route } from "./route.js";
import { moment } from "./text.js";

/** @import {Page} from "./parts.js" */
/** @import {Placement} from "./types.js" */

const form = element("place", HTMLFormElement);
const text = element("manifest", HTMLTextAreaElement);
const restore = element("restore", HTMLButtonElement);

/** A search can be costly, so it is not repeated as the fleet changes. @type {{manifest: string, at: string, time: number, reply: Promise<Placement>} | undefined} */
let asked;
let shownManifest = "";
/** What the example replaced: the text, and the manifest that had been asked about. @type {{draft: string, manifest: string} | undefined} */
let replaced;
let lastExample = "";

/** @returns {Promise<Page>} */
export async function placePage() {
  const title = "Place a workload", { manifest, at } = route;
  if (!manifest) return { title, content: [] };
  if (asked?.manifest !== manifest || asked.at !== at) {
    asked = { manifest, at, time: Date.now(), reply: call("PlacementService/Place", { manifest, at: at || undefined }) };
  }
  const { time, reply } = asked;
  const answer = await reply.catch(asCallError);
  if (answer instanceof Error) {
    if (answer.code === "invalid_argument") return { title, content: [callout("bad", "This manifest cannot be read", answer.message)] };
    if (answer.code !== "resource_exhausted") asked = undefined;
    throw answer;
  }

  const chosen = answer.clusters.find((c) => c.basis.cluster === answer.cluster);
  const looks = landingLooks(answer.cluster, answer.pods);
  const short = new Map(chosen ? [] : answer.clusters.flatMap((c) => shortMarks(c.basis.cluster, c.shortfalls)));
  return {
    title,
    marks: { looks, short, outlined: chosen ? [groupId(answer.cluster, chosen.domain)] : [] },
    subject: [...looks.keys(), ...short.keys()],
    content: [
      chosen ? callout("good", `It fits in ${answer.cluster}`, chosen.summary) : refusal(answer),
      chosen && remarks(chosen),
      !chosen && planLinks(["defrag", "Preview moving others"], ["preempt", "Preview preemption"]),
      chosen && section("Pods", list(answer.pods, (pod) => podRow(answer.cluster, pod))),
      answer.clusters.filter((c) => c !== chosen).map((c) => answer.clusters.length > 1
        ? section(c.basis.cluster, h("p", {}, c.summary), shortfalls(c.basis.cluster, c.shortfalls), remarks(c))
        : section(c.shortfalls.length > 0 ? "Closest to fitting" : c.basis.cluster, shortfalls(c.basis.cluster, c.shortfalls), remarks(c))),
      h("p.quiet.footnote", {}, `As of ${moment(at || time)}.`, manifest.length > maxLinkedManifest && " This manifest is too long to be part of the link."),
    ],
  };
}

/** The workload may yet fit in a cluster that is stale, or where the search gave up. @param {Placement} answer */
function refusal({ clusters }) {
  const unsure = clusters.some((c) => c.verdict === "VERDICT_STALE" || c.verdict === "VERDICT_GAVE_UP");
  const why = clusters.length === 1 ? clusters[0].summary : unsure ? "Not every cluster could be evaluated." : "No cluster can take it.";
  return unsure ? callout("warn", "It is not known whether it fits", why) : callout("bad", "It does not fit", why);
}

/** Returns a Job that suits the fleet. */
function example() {
  const nodes = [...(feed.fleet?.nodes.values() ?? [])], node = nodes.find((n) => n.gpus > 0);
  const level = (node ?? nodes.at(0))?.parent.level;
  return `apiVersion: batch/v1
kind: Job
metadata: {name: example}
spec:
  parallelism: 8
  template:
${level ? `    metadata:
      annotations:
        isoline.dev/preferred-level: ${JSON.stringify(level)}
` : ""}    spec:
      schedulingGates: [{name: isoline.dev/placement}]
      restartPolicy: Never
      containers:
        - name: trainer
          image: registry.example/trainer
          resources:
            limits: {${node ? `nvidia.com/gpu: ${node.gpus}` : "cpu: 1"}}
`;
}

/** @param {boolean} visible */
export function showPlaceForm(visible) {
  form.hidden = !visible;
  if (route.manifest && route.manifest !== shownManifest) text.value = shownManifest = route.manifest; // else a draft stays
}

/** @param {() => void} askAgain opens the panel's page afresh */
export function startPlaceForm(askAgain) {
  form.addEventListener("submit", (e) => {
    e.preventDefault();
    asked = undefined;
    if (text.value === route.manifest && !route.plan) askAgain();
    else go({ manifest: text.value, view: "" });
  });
  text.addEventListener("keydown", (e) => e.key === "Enter" && (e.ctrlKey || e.metaKey) && form.requestSubmit());
  element("example", HTMLElement).addEventListener("click", () => {
    if (text.value.trim() && text.value !== lastExample) replaced = { draft: text.value, manifest: route.manifest };
    restore.hidden = !replaced;
    text.value = lastExample = example();
    form.requestSubmit();
  });
  restore.addEventListener("click", () => {
    if (!replaced) return;
    go({ manifest: replaced.manifest, view: "" });
    [text.value, shownManifest] = [replaced.draft, replaced.manifest];
    replaced = undefined;
    restore.hidden = true;
    text.focus();
  });
}
