"use strict";
// Keeps the view in step with the server. The view is stored in the URL, so that it can be shared.

const POLL_MS = 1500;
const PLAN_MS = 15000; // A round of the descheduler is costly.
const MOST_NODES_ESTIMATED = 200; // With more, a pod's start is estimated only on request.
const PANELS = { waiting: waitingPanel, teams: teamsPanel, decisions: decisionsPanel, plan: planPanel };
const MODES = { live: "● Live:", replay: "Replay of", recorded: "As recorded in" };

const view = { at: "", q: "", tab: "waiting", pod: "", offset: 0, estimates: null };
const drawn = {}; // by part of the page: the request, and the version of the state, that it shows
const clusterMap = new ClusterMap(byId("map"), { onChange: refresh, onPod: openPod });
const go = {
  pod: openPod,
  node: (name) => change({ q: name, tab: view.tab === "teams" ? "waiting" : view.tab }),
  page: (offset) => change({ offset }),
  estimates: (estimates) => change({ estimates }),
  waiting: (team) => change({ tab: "waiting", q: `team=${team}`, offset: 0 }),
};
let slider = null, opener = null, poll = null, isBusy = false, isStale = false;

async function get(route, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  const reply = await fetch(`api/${route}?${new URLSearchParams(given)}`).catch(() => null);
  if (!reply) throw new Error("The server does not answer. This is the last that it showed.");
  const body = await reply.json().catch(() => ({ error: `The server answered ${reply.status}.` }));
  if (!reply.ok && reply.status !== 404) throw new Error(body.error);
  return body;
}

async function update(part, route, parameters, version, draw) {
  const key = JSON.stringify([route, parameters, version]);
  if (drawn[part] === key) return;
  const answer = await get(route, parameters);
  drawn[part] = key;
  draw(answer);
}

// One request runs at a time, so dragging the slider skips the times that it has already passed.
async function refresh() {
  isStale = true;
  if (isBusy) return;
  isBusy = true;
  clearTimeout(poll);
  let isLive = true;
  while (isStale) {
    isStale = false;
    try {
      isLive = await load({ ...view });
    } catch (error) {
      fill(byId("problem"), error.message);
    }
  }
  isBusy = false;
  document.body.setAttribute("aria-busy", false);
  if (isLive && !document.hidden) poll = setTimeout(refresh, POLL_MS);
}

async function load({ at, q, tab, pod, offset, estimates }) {
  const summary = await get("summary", { at }), isLive = summary.mode === "live";
  drawSummary(summary);
  if (!slider && summary.start !== summary.end) {
    slider = new TimeSlider(summary, (await get("timeline", {})).points, (time) => change({ at: time, offset: 0 }));
  }
  if (view.at === at) slider?.settle(summary.time, at);
  // A search for a team would hide every node.
  const ofNodes = tab === "teams" || q.startsWith("team=") ? "" : q;
  const nodes = { at, q: ofNodes, show: clusterMap.show, offset: clusterMap.offset, limit: NODES_ON_A_PAGE };
  await update("map", "nodes", nodes, [summary.version, clusterMap.sought], (answer) => clusterMap.draw(answer, ofNodes));
  if (isStale) return isLive;
  const slowly = isLive ? Math.floor(Date.now() / PLAN_MS) : 0;
  if (pod) {
    const wanted = estimates || summary.nodes <= MOST_NODES_ESTIMATED, version = [summary.version, slowly];
    const draw = (answer) => {
      drawn.estimate = answer.placement || answer.ended || answer.error ? "none" : null;
      fill(byId("explanation"), answer.error ? h("p", answer.error) : explanationPanel(answer, go, wanted));
    };
    // A log's explanation is shown before its forecast is made. Live, that would flicker.
    await update("explanation", "explain", { at, pod, estimates: String(wanted && isLive) }, [version, wanted], draw);
    if (wanted && !isLive && !isStale && !drawn.estimate) {
      draw(await get("explain", { at, pod }));
      drawn.estimate = "shown";
    }
  } else {
    // A forecast may take seconds, so it is made unasked only for a dump, which needs just one.
    estimates = tab === "waiting" && (estimates ?? (!isLive && !slider && summary.nodes <= MOST_NODES_ESTIMATED));
    const parameters = tab === "plan" ? { at } : { at, q, offset, limit: ITEMS_ON_A_PAGE, estimates };
    await update("panel", tab, parameters, [tab !== "plan" && summary.version, slowly], (answer) => {
      if (offset && answer.total <= offset) change({ offset: 0 });
      else fill(byId("panel"), PANELS[tab](answer, offset, go, estimates));
    });
  }
  return isLive;
}

function drawSummary(summary) {
  const figure = (value, label) => h("li", h("b", value), ` ${label}`);
  const percent = summary.gpus ? Math.round((1000 * summary.gpus_allocated) / summary.gpus) / 10 : 0;
  fill(byId("source"), summary.simulated ? `● Simulated: ${summary.source}, at ${summary.time}` : `${MODES[summary.mode]} ${summary.source}`);
  fill(byId("problem"), summary.warning);
  byId("tab-teams").hidden = !summary.has_teams && view.tab !== "teams";
  fill(byId("figures"),
    figure(`${percent}%`, `of ${counted(summary.gpus, "GPU")} in use`),
    figure(number(summary.free_nodes), `of ${counted(summary.nodes, "node")} wholly free`),
    figure(number(summary.waiting), "waiting"));
}

function change(changes) {
  if ("q" in changes && changes.q !== view.q) [clusterMap.offset, view.offset] = [0, 0];
  if ("pod" in changes && changes.pod !== view.pod) [drawn.explanation, byId("explanation").textContent] = [null, ""];
  Object.assign(view, changes);
  const shared = ["at", "q", "tab", "pod"].map((name) => [name, view[name]]).filter(([, value]) => value && value !== "waiting");
  history.replaceState(null, "", `#${new URLSearchParams(shared)}`);
  if (byId("search").value !== view.q) byId("search").value = view.q;
  [byId("lists").hidden, byId("detail").hidden] = [Boolean(view.pod), !view.pod];
  for (const tab of document.querySelectorAll("[role=tab]")) {
    tab.setAttribute("aria-selected", tab.dataset.tab === view.tab);
    tab.tabIndex = tab.dataset.tab === view.tab ? 0 : -1;
  }
  byId("panel").setAttribute("aria-labelledby", `tab-${view.tab}`);
  document.body.setAttribute("aria-busy", true);
  refresh();
}

function openPod(pod) {
  opener = document.activeElement.dataset.key;
  change({ pod });
  byId("detail").focus();
}

function closePod() {
  change({ pod: "" });
  if (!focusKey(document, opener)) byId(`tab-${view.tab}`).focus();
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const [at, q, tab, pod] = ["at", "q", "tab", "pod"].map((name) => given.get(name) ?? "");
  change({ at, q, pod, tab: Object.hasOwn(PANELS, tab) ? tab : "waiting" });
}

const tabs = document.querySelector("[role=tablist]");
tabs.addEventListener("click", ({ target }) => target.dataset.tab && change({ tab: target.dataset.tab, offset: 0 }));
tabs.addEventListener("keydown", ({ key }) => {
  const names = Object.keys(PANELS).filter((name) => !byId(`tab-${name}`).hidden);
  const step = { ArrowRight: 1, ArrowLeft: names.length - 1 }[key];
  if (!step) return;
  change({ tab: names[(names.indexOf(view.tab) + step) % names.length], offset: 0 });
  byId(`tab-${view.tab}`).focus();
});
byId("search").addEventListener("input", ({ target }) => change({ q: target.value }));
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
document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("hashchange", readAddress);
readAddress();
