// Shared UI components. Strings are inserted only as text nodes, so they are never parsed as HTML.

// h("a.chip", {href}, children...). Children may be nested arrays, and empty ones are omitted.
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    const { style, ...properties } = children.shift();
    Object.assign(element, properties);
    Object.assign(element.style, style);
  }
  element.append(...flattenChildren(children));
  return element;
}

const flattenChildren = children => children.flat(Infinity).filter(child => child || child === 0);

// Replaces the children of `region`, and preserves the keyboard focus.
export function setChildren(region, ...children) {
  const fresh = h("div", children);
  if (fresh.innerHTML === region.innerHTML) return;
  const controls = () => [...region.querySelectorAll("a, button")];
  const label = control => control.href ?? control.textContent;
  const focused = controls().find(control => control === document.activeElement);
  region.replaceChildren(...fresh.childNodes);
  if (focused) controls().find(control => label(control) === label(focused))?.focus({ preventScroll: true });
}

export function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = bytes > 0 ? Math.floor(Math.log2(bytes) / 10) : 0;
  return `${+(bytes / 1024 ** power).toFixed(1)} ${units[power]}`;
}

export function formatDuration(ms) {
  if (ms < 1000) return `${+ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  const [unit, length] = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]].find(([, l]) => ms >= l);
  return `${+(ms / length).toFixed(unit === "s" ? 1 : 0)} ${unit}`;
}

export function renderTime(ms) {
  const date = new Date(ms), today = date.toDateString() === new Date().toDateString();
  return h("time", { dateTime: date.toISOString() }, today ? date.toLocaleTimeString("en-GB") : date.toLocaleString("sv"));
}

export const formatCount = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const formatName = (namespace, name) => namespace && namespace !== "default" ? `${namespace}/${name}` : name;
const buildHash = (...parts) => "#/" + parts.map(encodeURIComponent).join("/");
export const nodeLink = name => name && h("a", { href: buildHash("host", name) }, name);
export const volumeLink = (namespace, name, spec = "a") =>
  h(spec, { href: buildHash("volume", namespace, name) }, formatName(namespace, name));
export const joinWithCommas = items => items.map((item, index) => [index ? ", " : "", item]);

const TONES = {
  good: "ready in-use mounted running healthy complete",
  bad: "failed lost fenced halted unhealthy",
  calm: "available drained stopped paused",
};
export const getTone = word => Object.keys(TONES).find(key => TONES[key].split(" ").includes(word)) ?? "busy";
export const badge = word => h(`span.badge.${getTone(word)}`, word);

export function meter(used, total, label) {
  const share = Math.max(0, Math.min(1, used / total));
  const bar = h(`span.${share >= 0.9 ? "bad" : share >= 0.75 ? "busy" : "accent"}`, { style: { width: `${share * 100}%` } });
  return h("span.meter", h("span.track", bar), h("span.figure", label ?? `${Math.round(share * 100)}%`));
}

export const notice = (kind, title, text) => text && h(`p.notice.${kind}`, h("strong", title), " ", text);
export const empty = (...text) => h("p.empty", text);
export const card = (title, ...children) => h("section.card", title && h("h2", title), children);
export const heading = (title, ...rest) => h("div.heading", h("h1", title), rest);
export const definitionList = entries => h("dl", entries.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));
// Omits the domain prefix of each key.
export const formatPairs = map => Object.entries(map ?? {}).map(([key, value]) => `${key.split("/").at(-1)}=${value}`).join(", ");
export const stat = (label, value, ...rest) => h("div.stat", h("span.label", label), h("strong", value), rest);

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const cell = (content, index) => {
    const element = h("td", [content]);
    element.dataset.label = headings[index];
    return element;
  };
  return h("table",
    h("thead", h("tr", headings.map(text => h("th", { scope: "col" }, text)))),
    h("tbody", rows.map(row => h("tr", row.map(cell)))));
}

export const holderTable = holders => table(["Holder", "Node", "Since", "State"],
  holders.map(holder => [holder.holder, nodeLink(holder.node), renderTime(holder.created_ms),
    holder.waiting ? h("span.waiting", holder.waiting) : holder.read_only ? "reading" : "in use"]),
  "Nothing holds or waits for it.");

// A button with a confirmation dialog. `run` receives the field values; its error is shown in the dialog.
export function actionButton(label, { explanation, fields = [], run }) {
  const open = () => {
    const problem = h("p.problem", { role: "alert" });
    const confirm = h("button.primary", label);
    const inputs = fields.map(([, value]) => h("input", { value, required: true, spellcheck: false }));
    const onsubmit = async event => {
      event.preventDefault();
      confirm.disabled = true;
      await run(...inputs.map(input => input.value.trim())).then(() => dialog.close(), error => setChildren(problem, error.message));
      confirm.disabled = false;
    };
    const dialog = h("dialog", { onclose: () => dialog.remove(), ariaLabel: label },
      h("form", { onsubmit }, h("h2", label), h("p", explanation),
        fields.map(([name], index) => h("label", name, inputs[index])), problem,
        h("div.buttons", h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), confirm)));
    document.body.append(dialog);
    dialog.showModal();
  };
  return h("button", { onclick: open }, label);
}
