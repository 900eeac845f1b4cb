"use strict";
// Keeps each part of the page in step with the view and the server.

const SLOW_MS = 15000; // Live, what is costly or depends on the time alone is asked for again after this.
const MOST_NODES_ESTIMATED = 200; // With more, a pod's start is estimated only on request.
const PANELS = { waiting: waitingPanel, teams: teamsPanel, findings: findingsPanel, decisions: decisionsPanel, plan: planPanel };

const view = { ...USUAL_VIEW };
const drawn = {}; // by part of the page: the request that it shows, and the version of the state
const contact = new Contact(() => isBusy || refresh());
const clusterMap = new ClusterMap(byId("nodes"), {
  onChange: () => change({ show: clusterMap.show, from: clusterMap.offset, node: clusterMap.chosen }),
  onPod: openPod,
});
const go = {
  pod: openPod,
  node: (node) => {
    clusterMap.lastChosen = "";
    change(clusterMap.overview?.names.includes(node) ? { node } : { node, q: "", show: "all" });
  },
  moment: (at, node) => change({ at, node, q: "", show: "all" }),
  page: (offset) => change({ offset }),
  search: (q) => change({ q }),
  estimates: (wanted) => change({ estimates: String(wanted) }),
  stays: () => change({ stays: "true" }),
  clock: (clock) => change({ clock }),
  waiting: (q) => change({ tab: "waiting", q }),
  decisions: (pod) => change({ tab: "decisions", q: pod, pod: "" }),
};
let slider = null, summary = null;
let opener = null; // the key of the link that opened the explanation
let gesture = null; // that of the last change, such as "typing"
let isBusy = false;
let isSuperseded = false; // the view has changed since the running refresh began

// Asks and draws, unless the part already shows this request at this version.
async function update(part, route, parameters, version, draw) {
  const request = JSON.stringify([route, parameters]), key = JSON.stringify(version);
  if (drawn[part]?.request === request && drawn[part].key === key) return;
  const answer = await contact.get(route, parameters);
  if (part !== "map" && part !== "figures" && isSuperseded) return; // The panel may have been cleared for another view.
  drawn[part] = { request, key };
  draw(answer);
}

// What each part must ask for to show this view.
function requestsOf({ at, q, tab, offset, pod, show, from, node, estimates, stays, clock }, about) {
  const isLive = about.mode === "live", isSmall = summary?.nodes <= MOST_NODES_ESTIMATED;
  const thorough = tab === "findings" || show === "findings";
  at = slider?.read(at) ?? "";
  // A forecast may take seconds, so a list has it unasked only for a dump, which needs just one.
  const listed = { at, q, offset, limit: ITEMS_ON_A_PAGE, thorough: tab === "findings" };
  listed.estimates = tab === "waiting" && (estimates ? estimates === "true" : !isLive && !slider && isSmall);
  // A search for a team would hide every node.
  const ofNodes = tab === "teams" ? "" : searchTerms(q).filter((term) => !term.startsWith("team=")).join(" ");
  return {
    figures: ["summary", { at, thorough }],
    map: ["nodes", { at, q: ofNodes, show, offset: from, node, limit: NODES_ON_A_PAGE, thorough }],
    panel: [tab, tab === "plan" ? { at, clock, thorough: Boolean(stays) } : listed],
    // A log's explanation is shown before its forecast is made. Live, that would flicker.
    explanation: ["explain", { at, pod, estimates: String(isLive && (estimates === "true" || isSmall)) }],
  };
}

// One request runs at a time, so dragging the slider skips the times that it has already passed.
async function refresh() {
  isSuperseded = true;
  if (isBusy || !(contact.about || contact.silence)) return;
  isBusy = true;
  while (isSuperseded) {
    const { about, silence } = contact;
    isSuperseded = false;
    contact.busySince = Date.now();
    try {
      if (silence) throw new Error(silence);
      if (await load({ ...view }, about)) contact.caughtUp(about);
    } catch (error) {
      contact.failure = error.message;
      if (about) withdrawOtherViews(about);
    }
  }
  isBusy = false;
  contact.busySince = null;
  document.body.setAttribute("aria-busy", false);
  contact.show();
}

// Gives false if the view changed before every part was drawn.
async function load(asked, about) {
  if (!slider && about.start !== about.end) {
    const { points } = await contact.get("timeline", {});
    slider = new TimeSlider(about, points, (at, isDragged) => change({ at, offset: 0 }, isDragged && "dragging"));
  }
  // A time without a date would mean another day once the day shown has changed.
  const exact = slider?.read(asked.at);
  if (exact && exact !== asked.at && view.at === asked.at) return change({ at: exact }, "correcting");
  const slowly = about.mode === "live" ? Math.floor(Date.now() / SLOW_MS) : 0, version = [about.version, slowly, Boolean(about.warning)];
  await update("figures", ...requestsOf(asked, about).figures, version, drawSummary);
  if (view.at === asked.at) slider?.settle(summary.time, asked.at);
  const requests = requestsOf(asked, about);
  await update("map", ...requests.map, version, (answer) => drawMap(answer, asked, requests.map[1].q));
  if (isSuperseded) return false;
  if (asked.pod) await loadExplanation(asked, about, requests.explanation, version);
  else await loadPanel(asked, about, requests.panel, asked.tab === "plan" ? [slowly, asked.q] : version);
  return !isSuperseded;
}

async function loadPanel(asked, about, [route, parameters], version) {
  await update("panel", route, parameters, version, (answer) => {
    if (asked.offset && answer.total <= asked.offset) change({ offset: 0 }, "correcting");
    else fill(byId("panel"), PANELS[route](answer, { ...asked, estimates: parameters.estimates }, go, about));
  });
}

async function loadExplanation({ pod, estimates }, about, [route, parameters], version) {
  const wanted = estimates === "true" || summary.nodes <= MOST_NODES_ESTIMATED;
  const draw = (answer) => {
    drawn.explanation.lacksEstimate = wanted && !(answer.estimate || answer.placement || answer.ended || answer.error);
    fill(byId("explanation"), answer.error ? missingPod(answer.error, pod, about.mode, go) : explanationPanel(answer, go, wanted));
  };
  await update("explanation", route, parameters, [version, wanted], draw);
  if (isSuperseded || !drawn.explanation.lacksEstimate) return;
  const answer = await contact.get(route, { ...parameters, estimates: "true" });
  if (!isSuperseded) draw(answer);
}

function drawMap(answer, asked, search) {
  if (["show", "from", "node"].some((name) => view[name] !== asked[name])) {
    drawn.map = null; // Drawing this answer would undo the user's last click.
    return;
  }
  if (answer.offset && !answer.nodes.length) return change({ from: 0 }, "correcting");
  showInstead("nodes", "no-map");
  Object.assign(clusterMap, { show: asked.show, offset: answer.offset, chosen: asked.node });
  clusterMap.draw(answer, search);
}

function drawSummary(answer) {
  summary = answer;
  const figure = (value, label) => [h("b", value), ` ${label}`];
  const percent = summary.gpus ? Math.round((1000 * summary.gpus_allocated) / summary.gpus) / 10 : 0;
  const count = summary.findings + summary.problem_count;
  const findings = h("button.link", { "data-key": "findings", onclick: () => change({ tab: "findings", pod: "", q: "" }) },
    figure(`${number(count)}${summary.thorough ? "" : "+"}`, count === 1 && summary.thorough ? "finding" : "findings"));
  byId("tab-teams").hidden = !summary.has_teams && view.tab !== "teams";
  fill(byId("figures"),
    h("li", figure(`${percent}%`, `of ${counted(summary.gpus, "GPU")} in use`)),
    h("li", figure(number(summary.free_nodes), `of ${counted(summary.nodes, "node")} wholly free`)),
    h("li", figure(number(summary.waiting), "waiting"), summary.not_queued > 0 && `, ${number(summary.not_queued)} more not in the queue`),
    h("li", findings, " ", summary.faults ? h("span.badge.bad", counted(summary.faults, "fault"))
      : summary.past_faults > 0 && h("span.badge", counted(summary.past_faults, "past fault"))));
}

// Without an answer, a part may go on showing an older state, but not the answer to another question.
function withdrawOtherViews(about) {
  const isOther = (part) => drawn[part]?.request !== JSON.stringify(requestsOf(view, about)[part]);
  const notice = () => h("p.soft", "This cannot be shown just now.");
  for (const part of ["figures", "map", view.pod ? "explanation" : "panel"].filter(isOther)) {
    drawn[part] = null;
    if (part === "map") showInstead("no-map", "nodes");
    else fill(byId(part), part !== "figures" && notice());
  }
}

// Each change is a step for Back, but a whole gesture, such as typing a search, is only one.
function change(changes, partOf = null) {
  const differs = (name) => name in changes && changes[name] !== view[name];
  const resets = { ...((differs("q") || differs("tab")) && { offset: 0 }), ...(differs("q") && { from: 0, node: "" }) };
  const next = { ...view, ...resets, ...changes };
  storeView(next, partOf === "correcting" || (partOf && partOf === gesture));
  gesture = partOf;
  show(next);
}

function show(next) {
  for (const [name, part] of [["pod", "explanation"], ["tab", "panel"]]) {
    if (next[name] === view[name]) continue;
    drawn[part] = null;
    fill(byId(part));
  }
  Object.assign(view, next);
  if (byId("search").value !== view.q) byId("search").value = view.q;
  if (view.pod) showInstead("detail", "lists");
  else showInstead("lists", "detail");
  for (const tab of document.querySelectorAll("[role=tab]")) {
    tab.setAttribute("aria-selected", tab.dataset.tab === view.tab);
    tab.tabIndex = tab.dataset.tab === view.tab ? 0 : -1;
    if (tab.dataset.tab === view.tab) tab.hidden = false;
  }
  byId("panel").setAttribute("aria-labelledby", `tab-${view.tab}`);
  document.body.setAttribute("aria-busy", true);
  refresh();
}

function showInstead(id, otherId) {
  byId(id).hidden = false;
  byId(otherId).hidden = true;
}

function openPod(pod) {
  if (!view.pod) opener = document.activeElement.dataset.key;
  change({ pod });
  byId("detail").focus();
}

function closePod() {
  change({ pod: "" });
  if (!focusKey(document, opener)) byId(`tab-${view.tab}`).focus();
}

function readAddress() {
  gesture = null;
  show(viewInAddress(Object.keys(PANELS)));
}

const tabs = document.querySelector("[role=tablist]");
tabs.addEventListener("click", ({ target }) => target.dataset.tab && change({ tab: target.dataset.tab }));
tabs.addEventListener("keydown", ({ key }) => {
  const names = Object.keys(PANELS).filter((name) => !byId(`tab-${name}`).hidden);
  const step = { ArrowRight: 1, ArrowLeft: names.length - 1 }[key];
  if (!step) return;
  change({ tab: names[(names.indexOf(view.tab) + step) % names.length] });
  byId(`tab-${view.tab}`).focus();
});
byId("search").addEventListener("input", ({ target }) => change({ q: target.value }, "typing"));
byId("back").addEventListener("click", closePod);
byId("skip").addEventListener("click", () => byId("map").focus());
document.addEventListener("keydown", (event) => {
  const isTyping = event.target === byId("search") || event.target === byId("clock");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("search").select();
  } else if (event.key === "Escape" && view.pod && !isTyping) {
    closePod();
  }
});
window.addEventListener("hashchange", readAddress);
readAddress();
contact.poll();
