// The node list, grouped by zone, and the node page.
import { fetchAllPages, hasRole, longPoll, requestChange, sendRequest, session } from "./api.js";
import { followEvents } from "./activity.js";
import { actionButton, badge, card, definitionList, empty, formatCount, formatPairs, formatSize,
  getTone, h, heading, holderTable, meter, nodeLink, notice, setChildren, stat, table, volumeLink }
  from "./components.js";

function getZone(node) {
  const segments = node.plugins.flatMap(({ plugin }) => Object.entries(plugin.topology?.segments ?? {}));
  return segments.find(([key]) => /zone|location/.test(key))?.[1] ?? node.datacenter;
}

function renderSlots({ plugin, slots_used }) {
  return plugin.max_volumes ? meter(slots_used, plugin.max_volumes, `${slots_used} of ${plugin.max_volumes} slots`) : null;
}

function renderNodeTile(node) {
  const more = node.volume_count - node.volumes.length;
  return h(`article.node.${getTone(node.phase)}`,
    h("header", h("h3", nodeLink(node.name)), badge(node.phase)),
    h("p.faint", `${formatCount(node.volume_count, "volume")} · ${formatCount(node.task_count, "task")}`),
    h("div.chips", node.volumes.map(key => volumeLink(...key.split("/"), "a.chip")), more > 0 && h("span.faint", `and ${more} more`)),
    node.plugins.map(renderSlots),
    node.waiting && h("p.waiting", node.waiting));
}

function renderZones(nodes) {
  const byZone = new Map();
  for (const node of nodes) byZone.set(getZone(node), [...byZone.get(getZone(node)) ?? [], node]);
  return [...byZone.keys()].sort().map(zone => h("section.zone",
    h("h2", zone, h("span.faint", formatCount(byZone.get(zone).length, "node"))),
    h("div.tiles", byZone.get(zone).map(renderNodeTile))));
}

function renderTotals(nodes, status) {
  const sum = field => nodes.reduce((total, node) => total + node[field], 0).toLocaleString("en");
  return h("div.stats",
    stat("Nodes ready", `${nodes.filter(node => node.phase === "ready").length} of ${nodes.length}`),
    !session.caller.namespaces.length && stat("Volumes", status.volume_count.toLocaleString("en")),
    stat("Attachments", sum("volume_count")),
    stat("Tasks", sum("task_count")));
}

export function showNodesPage(page, signal) {
  const top = h("div"), nodeList = h("div"), recentEvents = h("div");
  page.append(heading("Nodes"), top, h("div.columns", nodeList, card("Recent events", recentEvents)));
  let nodes = [], status;
  const showTotals = () => status && setChildren(top, renderTotals(nodes, status));
  const showError = error => setChildren(nodeList, notice("bad", "Error:", error.message));
  longPoll(signal, query => fetchAllPages(["nodes"], query, signal), result => {
    nodes = result.items;
    setChildren(nodeList, nodes.length ? renderZones(nodes) : card("", empty("No node has joined yet.")));
    showTotals();
  }, showError);
  longPoll(signal, async query => {
    const { index } = await sendRequest(["volumes"], { ...query, namespace: "*", limit: 1 }, { signal });
    return { ...await sendRequest(["status"], {}, { signal }), index };
  }, result => { status = result; showTotals(); }, showError);
  followEvents(recentEvents, signal, 9);
}

function renderDrainButton({ name, phase }) {
  if (["draining", "drained", "fenced"].includes(phase))
    return actionButton("Undrain", {
      explanation: `${name} will accept new claims and tasks again.`,
      run: () => requestChange(["nodes", name, "undrain"]),
    });
  return actionButton("Drain", {
    explanation: `Tasks and their volumes move off ${name}, and it accepts no new ones until it is undrained.`,
    run: () => requestChange(["nodes", name, "drain"]),
  });
}

export function showNodePage(page, signal, name) {
  longPoll(signal, query => sendRequest(["nodes", name], query, { signal }), node => setChildren(page,
    heading(node.name, badge(node.phase), h("div.buttons", hasRole("admin") && renderDrainButton(node))),
    notice("busy", "Waiting:", node.waiting),
    h("div.columns",
      h("div",
        card("Volumes", table(["Volume", "State", "Used", "Waiting for"], node.attachments.map(item => [
          volumeLink(item.namespace, item.volume), badge(item.condition ? "unhealthy" : item.phase),
          item.usage && meter(item.usage.used_bytes, item.usage.total_bytes, formatSize(item.usage.used_bytes)),
          item.waiting || item.condition]), "No volume is attached here.")),
        card("Holders", holderTable(node.holders)),
        card("Plugins", table(["Plugin", "State", "Node id", "Topology", "Slots"], node.plugins.map(item => [
          item.plugin.id, item.plugin.ready ? badge("ready") : item.plugin.error, h("code", item.plugin.node_id),
          formatPairs(item.plugin.topology?.segments), renderSlots(item) ?? `${item.slots_used} used`]), "It has no plugins."))),
      card("Details", definitionList([["Zone", getZone(node)], ["Datacenter", node.datacenter], ["Labels", formatPairs(node.labels)],
        ["Version", node.version], ["Boot id", h("code", node.boot_id)]])))),
  error => setChildren(page, heading(name), notice("bad", "Error:", error.message)));
}
