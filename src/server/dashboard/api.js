// The API client. The token is kept in this tab's sessionStorage, never in a cookie.

export const session = {
  get token() { return sessionStorage.getItem("token"); },
  set token(text) { text ? sessionStorage.setItem("token", text) : sessionStorage.clear(); },
  caller: null,
};

const ROLES = ["node", "read", "write", "admin"];
export const hasRole = role => ROLES.indexOf(session.caller.role) >= ROLES.indexOf(role);

// Throws an Error whose `code` is the Failure's. A body makes it a POST.
export async function sendRequest(path, query = {}, { body, signal } = {}) {
  const parameters = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const response = await fetch(`v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(parameters)}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${session.token}` },
    body: body && JSON.stringify(body),
    signal,
  });
  const result = await response.json();
  if (!response.ok) throw Object.assign(new Error(result.message), { code: result.code });
  return result;
}

// Throws if the change fails within the 600 ms wait. The page shows later progress.
export async function requestChange(path, query, body = {}) {
  const result = await sendRequest(path, { ...query, wait: 600 }, { body });
  if (result.state === "failed") throw new Error(result.error.message);
}

export async function fetchAllPages(path, query, signal) {
  const page = await sendRequest(path, query, { signal });
  for (let next = page.next; next;) {
    const more = await sendRequest(path, { ...query, index: undefined, after: next }, { signal });
    page.items.push(...more.items);
    next = more.next;
  }
  return page;
}

const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));
const emitEvent = (name, detail) => dispatchEvent(new CustomEvent(name, { detail }));

// Long-polls load({index, wait}) and passes each response to show, until `signal` aborts.
// The delay limits the rate to a few requests per second on a busy cluster.
export async function longPoll(signal, load, show, showError) {
  let index;
  while (!signal.aborted) {
    try {
      const result = await load({ index, wait: 20000 });
      if (signal.aborted) return;
      index = result.index;
      emitEvent("link", true);
      show(result);
      await sleep(300);
    } catch (error) {
      if (signal.aborted) return;
      if (error.code === "anonymous") return emitEvent("signed-out", error.message);
      index = undefined;
      const refused = ["not-found", "denied", "invalid"].includes(error.code);
      emitEvent("link", refused);
      if (refused) showError(error);
      await sleep(2000);
    }
  }
}
