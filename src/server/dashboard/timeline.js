// The steps of a volume's last mount, split into time in the driver and time in berth.
import { card, formatDuration, h } from "./components.js";

const STEPS = ["unmount", "detach", "attach", "mount"];

// The steps that led to the last mount. A teardown counts only if the new holder was waiting by its end.
function findLastMove({ history, holders }) {
  const steps = history.filter(event => STEPS.includes(event.step))
    .map(event => ({ ...event, end: event.time_ms, start: event.time_ms - event.duration_us / 1000 }));
  const isMount = step => step.step === "mount" && !step.problem;
  const last = steps.findLastIndex(isMount);
  if (last < 0) return [];
  const move = steps.slice(steps.slice(0, last).findLastIndex(isMount) + 1, last + 1);
  const requestedMs = Math.min(...holders.filter(holder => holder.node === steps[last].node).map(holder => holder.created_ms));
  const teardown = move.filter(step => ["unmount", "detach"].includes(step.step));
  return teardown.at(-1)?.end >= requestedMs ? move : move.filter(step => !teardown.includes(step));
}

export function renderTimeline(volume) {
  const steps = findLastMove(volume);
  if (!steps.length) return null;
  // Event times are in milliseconds and durations in microseconds, so clamp the spans to avoid overlap.
  let now = steps[0].start, driver = 0;
  const spans = steps.map(step => {
    const gap = Math.max(0, step.start - now), length = step.end - step.start, at = now - steps[0].start;
    now += gap + length;
    driver += length;
    return { step, at, gap, length };
  });
  const total = now - steps[0].start, share = ms => `${100 * ms / (total || 1)}%`;
  const [from, to] = [steps[0].node, steps.at(-1).node];
  return card(from === to ? `Last mount, on ${to}` : `Last hand-over, from ${from} to ${to}`,
    h("div.timeline", spans.map(({ step, at, gap, length }) => [
      h("span", `${step.step} `, h("span.faint", step.node)),
      h("span.lane",
        gap > 0 && h("span.berth", { style: { left: share(at), width: share(gap) }, title: `berth: ${formatDuration(gap)}` }),
        h(`span.driver.${step.problem ? "bad" : "accent"}`, { style: { left: share(at + gap), width: share(length) }, title: step.text })),
      h("span.figure", formatDuration(length))])),
    h("p.legend",
      h("span", h("i.driver.accent"), "the driver ", h("strong", formatDuration(driver))),
      h("span", h("i.berth"), "berth, between calls ", h("strong", formatDuration(total - driver))),
      h("span", "total ", h("strong", formatDuration(total)))));
}
