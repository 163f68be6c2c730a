// Events and jobs.
import { fetchAllPages, longPoll, sendRequest } from "./api.js";
import { badge, card, empty, formatDuration, formatName, h, heading, nodeLink, notice, renderTime,
  setChildren, table, volumeLink } from "./components.js";

function renderSubject({ kind, namespace, name }) {
  if (kind === "volume") return volumeLink(namespace, name);
  return kind === "node" ? nodeLink(name) : h("strong", `${kind} ${formatName(namespace, name)}`);
}

export function renderEventList(events, named = true) {
  if (!events.length) return empty("No events since this server became the leader.");
  return h("ol.events", events.toReversed().map(event => h(`li.${event.problem ? "bad" : ""}`,
    renderTime(event.time_ms),
    h("span", named && [renderSubject(event), " "], event.text,
      h("span.faint", event.node && event.kind !== "node" && ` · ${event.node}`,
        event.duration_us > 0 && ` · ${formatDuration(event.duration_us / 1000)}`)))));
}

// Waits for any event, then reads the latest `limit` events, so that a burst causes no backlog.
export function followEvents(region, signal, limit) {
  longPoll(signal, async ({ index, wait }) => {
    if (index) await sendRequest(["events"], { namespace: "*", index, wait, limit: 1 }, { signal });
    return sendRequest(["events"], { namespace: "*", limit }, { signal });
  }, ({ items }) => setChildren(region, renderEventList(items)), error => setChildren(region, notice("bad", "Error:", error.message)));
}

export function showEventsPage(page, signal) {
  const region = h("div");
  page.append(heading("Events"), card("", region));
  followEvents(region, signal, 200);
}

export function showJobsPage(page, signal) {
  const row = job => [h("strong", formatName(job.namespace, job.name)), badge(job.phase),
    `${job.running} of ${job.wanted}`, job.version, h("span.waiting", job.waiting)];
  longPoll(signal, query => fetchAllPages(["jobs"], { ...query, namespace: "*" }, signal),
    ({ items }) => setChildren(page, heading("Jobs"),
      card("", table(["Job", "State", "Running", "Version", "Waiting for"], items.map(row), "There are no jobs."))),
    error => setChildren(page, heading("Jobs"), notice("bad", "Error:", error.message)));
}
