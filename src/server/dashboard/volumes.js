// The list of volumes, a page at a time, and one volume.
import { hasRole, longPoll, requestChange, sendRequest } from "./api.js";
import { renderEventList } from "./activity.js";
import { actionButton, badge, card, definitionList, formatCount, formatName, formatPairs,
  formatSize, h, heading, holderTable, joinWithCommas, meter, nodeLink, notice, renderTime,
  setChildren, stat, table, volumeLink } from "./components.js";
import { renderTimeline } from "./timeline.js";

const PAGE_ROWS = 50;

const volumeRow = volume => [
  volumeLink(volume.namespace, volume.name),
  [badge(volume.phase), volume.condition && badge("unhealthy")],
  volume.capacity_bytes ? formatSize(volume.capacity_bytes) : "",
  volume.usage && meter(volume.usage.used_bytes, volume.usage.total_bytes),
  joinWithCommas(volume.nodes.map(nodeLink)),
  volume.plugin,
  h("span.waiting", volume.waiting || volume.condition),
];

export function showVolumesPage(page, signal) {
  const rows = h("div");
  const search = h("input", { type: "search", placeholder: "Name starts with…", ariaLabel: "Find by the start of a name, or NAMESPACE/NAME" });
  page.append(heading("Volumes", h("div.buttons", search)), card("", rows));
  let listAbort = new AbortController();

  // `cursors` has the `after` value of each page from the second to this one.
  function showPage(cursors) {
    listAbort.abort();
    listAbort = new AbortController();
    const combinedSignal = AbortSignal.any([signal, listAbort.signal]);
    const [prefix, namespace = "*"] = search.value.trim().split("/").reverse();
    const query = { namespace, prefix, after: cursors.at(-1), limit: PAGE_ROWS };
    const button = (label, to) => h("button", { disabled: !to, onclick: () => showPage(to) }, label);
    let first = true;
    longPoll(combinedSignal, poll => sendRequest(["volumes"], { ...query, ...poll }, { signal: combinedSignal }), ({ items, next }) => {
      if (first) rows.querySelector("table, .empty")?.remove(); // so that the buttons are this page's
      first = false;
      setChildren(rows,
        table(["Volume", "State", "Size", "Used", "Nodes", "Plugin", "Waiting for"], items.map(volumeRow),
          prefix ? "No volume name has this prefix." : ["There are no volumes yet. Create one with ", h("code", "berth volume create NAME"), "."]),
        (next || cursors.length > 0) && h("div.buttons.pager", h("span.faint", `Page ${cursors.length + 1}`),
          button("Previous", cursors.length && cursors.slice(0, -1)), button("Next", next && [...cursors, next])));
    }, error => setChildren(rows, notice("bad", "Error:", error.message)));
  }
  search.oninput = () => showPage([]);
  showPage([]);
}

// As the CLI reads sizes: G and GB are powers of 1000, Gi and GiB powers of 1024.
function parseSize(text) {
  const match = /^(\d+(?:\.\d+)?) *(?:([kmgtp])(i?))?b?$/i.exec(text);
  if (!match) throw new Error("Write a size such as 20GiB or 1.5TB.");
  return Math.ceil(match[1] * (match[3] ? 1024 : 1000) ** (" kmgtp".indexOf(match[2]?.toLowerCase() ?? " ")));
}

function renderButtons({ namespace, name, capacity_bytes }) {
  const stamp = new Date().toISOString().slice(0, 10);
  return [
    actionButton("Expand", {
      explanation: `${name} has ${formatSize(capacity_bytes)}. A volume can never shrink again.`,
      fields: [["New size", formatSize(2 * capacity_bytes)]],
      run: async text => requestChange(["volumes", name, "expand"], { namespace }, { bytes: parseSize(text) }),
    }),
    actionButton("Snapshot", {
      explanation: `Takes a snapshot of ${name} as it is now.`,
      fields: [["Name", `${name}-${stamp}`]],
      run: text => requestChange(["snapshots"], { namespace }, { name: text, volumes: [name] }),
    }),
  ];
}

function renderStats({ capacity_bytes, usage, condition, nodes }) {
  return h("div.stats",
    stat("Size", capacity_bytes ? formatSize(capacity_bytes) : "–"),
    stat("Used", usage ? formatSize(usage.used_bytes) : "–", usage && meter(usage.used_bytes, usage.total_bytes)),
    stat("Inodes", usage?.total_inodes ? usage.used_inodes.toLocaleString("en") : "–",
      usage?.total_inodes > 0 && meter(usage.used_inodes, usage.total_inodes)),
    stat("Health", condition ? "Unhealthy" : usage ? "Healthy" : "–"),
    stat("Attached to", nodes.length > 2 ? formatCount(nodes.length, "node") : nodes.length ? joinWithCommas(nodes.map(nodeLink)) : "–"));
}

const renderDetails = volume => definitionList([
  ["Plugin", volume.plugin], ["Driver", volume.driver], ["Disk", volume.handle && h("code", volume.handle)],
  ["Class", volume.spec.class], ["File system", volume.spec.fs_type],
  ["Access", volume.spec.capabilities.map(item => item.access_mode).join(", ")],
  ["Topology", volume.topology.map(item => formatPairs(item.segments)).join("; ")],
  ["Parameters", formatPairs({ ...volume.spec.parameters, ...volume.mutable_parameters })],
  ["Protected", volume.spec.delete_protection && "against deletion"], ["Created", renderTime(volume.created_ms)],
]);

const snapshotRow = snapshot => [snapshot.name, badge(snapshot.state), renderTime(snapshot.created_ms),
  formatSize(snapshot.members.reduce((total, member) => total + member.size_bytes, 0)), snapshot.waiting];

export function showVolumePage(page, signal, namespace, name) {
  longPoll(signal, query => sendRequest(["volumes", name], { ...query, namespace }, { signal }), volume => setChildren(page,
    heading(formatName(namespace, name), badge(volume.phase), h("div.buttons", hasRole("write") && volume.state === "ready" && renderButtons(volume))),
    notice("busy", "Waiting:", volume.waiting !== volume.error && volume.waiting),
    notice("bad", "Error:", volume.error), notice("bad", "Unhealthy:", volume.condition), notice("bad", "Audit:", volume.finding),
    renderStats(volume),
    h("div.columns",
      h("div",
        renderTimeline(volume),
        card("Holders", holderTable(volume.holders)),
        card("Snapshots", table(["Snapshot", "State", "Taken", "Size", ""], volume.snapshots.map(snapshotRow), "It has no snapshots.")),
        volume.ruled_out.length > 0 && card("Ineligible nodes",
          table(["Node", "Reason"], volume.ruled_out.map(item => [nodeLink(item.node), item.reason])))),
      h("div", card("Details", renderDetails(volume)), card("History", renderEventList(volume.history.slice(-8), false))))),
  error => setChildren(page, heading(formatName(namespace, name)), notice("bad", "Error:", error.message)));
}
