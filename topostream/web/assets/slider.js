"use strict";
// A log's time: a slider over a small plot, and a field for an exact moment.

const SLIDER_STEPS = 1000;
const DAY_MS = 86400000;
const TICK_MINUTES = [1, 5, 15, 30, 60, 120, 180, 360, 720, ...[1, 2, 7, 14, 30, 90, 365].map((days) => days * 1440)];
const TICK_PIXELS = 125;
const CLOCK_HINT = "area: GPUs in use; line: pods waiting";
// An offset's plus sign becomes a space if it is typed into the address.
const TYPED_TIME = /^(?:([1-9]\d{3}-\d\d-\d\d)(?:[T ]|$))?(?:([01]?\d|2[0-3]):([0-5]\d)(:[0-5]\d(?:\.\d+)?)?)?(?: ?(?:Z|UTC)|([-+ ])((?:[01]\d|2[0-3]):[0-5]\d))?$/;

class TimeSlider {
  // `onChange` is given a time, or "" for the end of the log, and whether the slider is being dragged.
  constructor(summary, points, onChange) {
    [this.start, this.end] = [summary.start, summary.end].map(Date.parse);
    byId("time").hidden = false;
    this.shown = this.end;
    this.plot(points);
    new ResizeObserver(() => this.drawAxis()).observe(byId("track"));
    byId("slider").addEventListener("input", ({ target }) => {
      this.label(this.timeAt(target.valueAsNumber) || summary.end);
      onChange(this.timeAt(target.valueAsNumber), true);
    });
    // An answer that comes late must not overwrite a time that is being typed.
    byId("clock").addEventListener("input", () => (this.isTyping = true));
    byId("clock").addEventListener("blur", () => (this.isTyping = false));
    byId("clock").addEventListener("change", ({ target }) => {
      this.isTyping = false;
      onChange(this.read(target.value) ?? target.value, false);
    });
  }

  // Gives RFC 3339, or null. A time without a zone is in UTC. One without a date is on the day shown, if the log has it then.
  read(typed) {
    if (!typed.trim()) return "";
    const [, date, hour, minute, second, sign, offset] = TYPED_TIME.exec(typed.trim().toUpperCase()) ?? [];
    const clock = `T${(hour ?? "0").padStart(2, "0")}:${minute ?? "00"}${second ?? ":00"}${offset ? sign.replace(" ", "+") + offset : "Z"}`;
    if (date) return new Date(`${date}T00:00Z`).toJSON()?.startsWith(date) ? date + clock : null;
    if (!hour) return null;
    const times = [0, -1, 1].map((days) => new Date(this.shown + days * DAY_MS).toJSON().slice(0, 10) + clock);
    return times.find((each) => this.start <= Date.parse(each) && Date.parse(each) <= this.end) ?? times[0];
  }

  timeAt(step) {
    if (step === SLIDER_STEPS) return "";
    const length = this.end - this.start, time = this.start + (length * step) / SLIDER_STEPS;
    const unit = length > SLIDER_STEPS * 1000 ? 1000 : 1;
    return new Date(Math.round(time / unit) * unit).toISOString().replace(".000", "");
  }

  label(time) {
    byId("clock").value = time;
    byId("slider").setAttribute("aria-valuetext", time);
  }

  // Moves to the time that the server answered for, unless the slider has moved on since.
  settle(time, asked) {
    const meant = this.read(asked), isBad = meant === null;
    const outside = Date.parse(meant) > this.end ? "ends" : Date.parse(meant) < this.start ? "begins" : "";
    this.shown = Date.parse(time);
    if (asked !== this.timeAt(byId("slider").valueAsNumber)) byId("slider").value = this.stepOf(time);
    if (!this.isTyping) this.label(isBad ? asked : time);
    byId("clock").setAttribute("aria-invalid", isBad);
    fill(byId("clock-hint"), isBad ? "Not a time such as 21:30; this is the end." : outside ? `The log ${outside} here, so this is the nearest.` : CLOCK_HINT);
  }

  drawAxis() {
    const most = byId("track").clientWidth / TICK_PIXELS, length = this.end - this.start;
    const step = TICK_MINUTES.map((each) => each * 60000).find((each) => length / each <= most) ?? length;
    const ticks = [];
    for (let time = Math.ceil(this.start / step) * step; time <= this.end - length / most / 2; time += step) ticks.push(time);
    const label = (time, index) => {
      const text = new Date(time).toJSON(), words = !index ? `${moment(text).slice(0, 16)} UTC` : time % DAY_MS ? text.slice(11, 16) : text.slice(0, 10);
      return h("span", { style: { left: `${(100 * (time - this.start)) / length}%` } }, words);
    };
    fill(byId("axis"), (ticks.length ? ticks : [this.start]).map(label));
  }

  stepOf(time) {
    return (SLIDER_STEPS * (Date.parse(time) - this.start)) / Math.max(1, this.end - this.start);
  }

  plot(points) {
    const most = Math.max(1, ...points.map((each) => each.waiting));
    const steps = (height) => points.map((each) => `H${this.stepOf(each.time).toFixed(1)}V${(100 - height(each)).toFixed(1)}`).join("");
    byId("use").setAttribute("d", `M0 100${steps((each) => each.gpu_percent)}V100Z`);
    byId("queue").setAttribute("d", `M0 100${steps((each) => (100 * each.waiting) / most)}`);
  }
}
