"use strict";
// A log's time: a slider over a small plot, and a field for an exact moment.

const SLIDER_STEPS = 1000;

class TimeSlider {
  // `onChange` is given a time, or "" for the end of the log.
  constructor(summary, points, onChange) {
    [this.start, this.end] = [summary.start, summary.end].map(Date.parse);
    byId("time").hidden = false;
    this.plot(points);
    byId("slider").addEventListener("input", ({ target }) => {
      this.label(this.timeAt(target.valueAsNumber) || summary.end);
      onChange(this.timeAt(target.valueAsNumber));
    });
    // An answer that comes late must not overwrite a time that is being typed.
    byId("clock").addEventListener("input", () => (this.isTyping = true));
    byId("clock").addEventListener("blur", () => (this.isTyping = false));
    byId("clock").addEventListener("change", ({ target }) => {
      this.isTyping = false;
      onChange(target.value.trim());
    });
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
    if (asked !== this.timeAt(byId("slider").valueAsNumber)) byId("slider").value = this.stepOf(time);
    if (!this.isTyping) this.label(time);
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
