"use strict";
// Asks the server, and says whether what the page shows is live.

// In milliseconds. An answer may be slow, but the status never waits behind one.
const TIMING = { poll: 1500, status: 8000, slow: 15000, start: 4000 };
const SOURCES = { replay: "Replay of", recorded: "As recorded in" };
const NO_ANSWER = "the page's server does not answer";

class Contact {
  // `onStatus` is called after each look at the server's status.
  constructor(onStatus) {
    // `about` is the latest status, and `drawn` the latest for which every part has been drawn.
    Object.assign(this, { onStatus, about: null, drawn: null, instance: null, busySince: null, isOutdated: false });
    // Why the last status did not come, why the last refresh failed, and the warning that the page has yet to get over.
    Object.assign(this, { silence: "", failure: "", warning: "" });
    Object.assign(this, { requests: new AbortController(), heardAt: Date.now(), openedAt: Date.now(), timer: null, isPolling: false });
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
    if (Date.now() - this.heardAt > TIMING.slow && this.drawn) this.isOutdated = true; // as after the laptop has slept
    this.show();
    const limit = setTimeout(() => this.giveUp(), TIMING.status);
    try {
      [this.about, this.silence, this.heardAt] = [await this.get("status", {}), "", Date.now()];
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

  show() {
    const { about, drawn } = this, cause = this.cause(), asOf = drawn?.as_of;
    const isStarting = !asOf && !this.silence && Date.now() - this.openedAt < TIMING.start;
    let state = "", problem = cause && sentence(cause).replace(/\d{4}-\d\d-\d\dT[\d:]{8}Z/g, moment);
    if (about?.mode === "live") {
      state = isStarting ? "Connecting" : cause ? "Not live" : this.isOutdated || !drawn ? "Connecting" : drawn.simulated ? "Simulated" : "Live";
      problem = state === "Not live" && `Not live: ${asOf ? `this is the state as of ${moment(asOf)}` : "there is no complete state to show yet"}. ${problem}`;
      const clock = state === "Simulated" && ` ${moment(asOf)},`;
      fill(byId("source"), h("b", { "data-state": state }, state), clock, ` ${about.source}`);
    } else if (about) {
      if (this.silence) problem += " This is the last that it showed.";
      fill(byId("source"), `${SOURCES[about.mode]} ${about.source}`, about.start === about.end && !about.start.startsWith("1970") && `, as of ${moment(about.end)}`);
    }
    byId("source").title = byId("source").textContent;
    // Screen readers would repeat an alert that is written again.
    if (byId("problem").textContent !== printable(problem || "")) fill(byId("problem"), problem);
    document.title = state === "Not live" ? "Not live: topostream" : "topostream";
  }
}
