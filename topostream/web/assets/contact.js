"use strict";
// Asks the server, and says whether what the page shows is live.

// In milliseconds. An answer may be slow, but the status never waits behind one.
const TIMING = { poll: 1500, status: 8000, slow: 15000, start: 4000 };
const SOURCES = { replay: "Replay of", recorded: "As recorded in" };
const NO_ANSWER = "the page's server does not answer";

class Contact {
  about = null; // the latest status
  drawn = null; // the latest status for which every part of the page has been drawn
  silence = ""; // why the last status did not come
  failure = ""; // why the last refresh failed
  warning = ""; // the server's last warning, until the page has drawn a state without one
  isOutdated = false; // no status was asked for in a while, as in a hidden tab
  busySince = null;
  instance = null; // of the server
  requests = new AbortController();
  openedAt = Date.now();
  heardAt = Date.now();
  timer = null;
  isPolling = false;

  // `onStatus` is called after each look at the server's status.
  constructor(onStatus) {
    this.onStatus = onStatus;
    document.addEventListener("visibilitychange", () => this.poll());
  }

  async get(route, parameters) {
    const given = Object.entries(parameters).filter(([, value]) => value), { signal } = this.requests;
    const reply = await fetch(`api/${route}?${new URLSearchParams(given)}`, { signal }).catch(() => null);
    if (!reply) throw new Error(NO_ANSWER);
    const instance = reply.headers.get("Topostream-Instance");
    if (instance && instance !== (this.instance ??= instance)) {
      location.reload(); // Another server has other data, and may have other scripts.
      await new Promise(() => {});
    }
    const body = await reply.json().catch(() => null);
    if (!body) throw new Error(reply.ok ? NO_ANSWER : `the page's server answered ${reply.status}`);
    if (!reply.ok && reply.status !== 404) throw new Error(body.error);
    return body;
  }

  async poll() {
    if (this.isPolling || (document.hidden && this.about)) return;
    this.isPolling = true;
    clearTimeout(this.timer);
    if (Date.now() - this.heardAt > TIMING.slow && this.drawn) this.isOutdated = true;
    this.show();
    const limit = setTimeout(() => this.giveUp(), TIMING.status);
    try {
      this.about = await this.get("status", {});
      this.silence = "";
      this.heardAt = Date.now();
      this.warning = this.about.warning ?? this.warning;
    } catch (error) {
      this.silence = error.message;
    }
    clearTimeout(limit);
    this.isPolling = false;
    this.timer = setTimeout(() => this.poll(), TIMING.poll);
    this.onStatus();
    this.show();
  }

  giveUp() {
    this.requests.abort();
    this.requests = new AbortController();
  }

  caughtUp(about) {
    Object.assign(this, { drawn: about, failure: "", isOutdated: false });
    if (!about.warning && !this.about.warning) this.warning = "";
  }

  cause() {
    const isSlow = this.about?.mode === "live" && this.busySince && Date.now() - this.busySince > TIMING.slow;
    return this.silence || this.about?.warning || this.failure || this.warning || (isSlow ? "the page's server is slow to answer" : "");
  }

  // The word in the header of a live page.
  state(cause) {
    const isStarting = !this.drawn?.as_of && !this.silence && Date.now() - this.openedAt < TIMING.start;
    if (cause && !isStarting) return "Not live";
    if (isStarting || this.isOutdated || !this.drawn) return "Connecting";
    return this.drawn.simulated ? "Simulated" : "Live";
  }

  show() {
    const { about } = this, cause = this.cause(), asOf = this.drawn?.as_of;
    const state = about?.mode === "live" && this.state(cause);
    let problem = cause && sentence(cause).replace(/\d{4}-\d\d-\d\dT[\d:]{8}Z/g, moment);
    if (state) {
      const age = asOf ? `this is the state as of ${moment(asOf)}` : "there is no complete state to show yet";
      problem = state === "Not live" ? `Not live: ${age}. ${problem}` : "";
      fill(byId("source"), h("b", { "data-state": state }, state), state === "Simulated" && ` ${moment(asOf)},`, ` ${about.source}`);
    } else if (about) {
      const isDated = about.start === about.end && !about.start.startsWith("1970"); // A dump may have no times at all.
      if (this.silence) problem += " This is the last that it showed.";
      fill(byId("source"), `${SOURCES[about.mode]} ${about.source}`, isDated && `, as of ${moment(about.end)}`);
    }
    byId("source").title = byId("source").textContent;
    // Screen readers would repeat an alert that is written again.
    if (byId("problem").textContent !== printable(problem)) fill(byId("problem"), problem);
    document.title = state === "Not live" ? "Not live: topostream" : "topostream";
  }
}
