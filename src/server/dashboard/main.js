// Sign-in and hash routing.
import { sendRequest, session } from "./api.js";
import { showEventsPage, showJobsPage } from "./activity.js";
import { showNodePage, showNodesPage } from "./nodes.js";
import { card, h, notice, setChildren } from "./components.js";
import { showVolumePage, showVolumesPage } from "./volumes.js";

const PAGES = { "": showNodesPage, host: showNodePage, volumes: showVolumesPage, volume: showVolumePage, jobs: showJobsPage, events: showEventsPage };
const SECTIONS = { host: "", volume: "volumes" };

const main = document.querySelector("main");
const link = document.querySelector("#link");
const signOut = document.querySelector("#sign-out");
const recoveryBanner = document.querySelector("#recovery");
const STATUS_INTERVAL_MS = 3000;
let pageAbort = new AbortController();

function createPage() {
  pageAbort.abort();
  pageAbort = new AbortController();
  const page = h("div.page");
  main.replaceChildren(page);
  return page;
}

function showSignIn(reason) {
  session.token = session.caller = null;
  signOut.hidden = true;
  setChildren(link);
  setChildren(recoveryBanner);
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = event => {
    event.preventDefault();
    session.token = input.value.trim();
    navigate();
  };
  createPage().append(h("form.sign-in", { onsubmit },
    card("Sign in", h("p", "Open the link that ", h("code", "berth ui"), " prints, or paste a token."),
      notice("bad", "Not signed in:", reason), h("label", "Token", input), h("button.primary", "Sign in"))));
  input.focus();
}

async function navigate() {
  // The token is in the URL fragment, which is never sent to a server. Remove it from the history.
  if (location.hash.startsWith("#token=")) {
    session.token = location.hash.slice("#token=".length);
    session.caller = null;
    history.replaceState(null, "", "#/");
  }
  if (!session.token) return showSignIn();
  try {
    session.caller ??= (await sendRequest(["status"])).caller;
  } catch (error) {
    if (["anonymous", "denied"].includes(error.code) || !/^\w+$/.test(session.token)) return showSignIn(error.message);
    showConnectionState(false);
    return setTimeout(navigate, 2000);
  }
  signOut.hidden = false;
  const [, name = "", ...names] = location.hash.split("/");
  for (const anchor of document.querySelectorAll("nav a"))
    anchor.ariaCurrent = anchor.hash === `#/${SECTIONS[name] ?? name}` ? "page" : null;
  const show = Object.hasOwn(PAGES, name) ? PAGES[name] : showNodesPage;
  show(createPage(), pageAbort.signal, ...names.map(decodeURIComponent));
  watchRecovery(pageAbort.signal);
}

// The status route has no index to wait on. The page's own requests report a lost connection.
async function watchRecovery(signal) {
  const status = await sendRequest(["status"], {}, { signal }).catch(() => null);
  if (signal.aborted) return;
  // Screen readers announce an alert again whenever its content is replaced.
  if (status && Boolean(status.recovery) !== recoveryBanner.hasChildNodes())
    setChildren(recoveryBanner, notice("bad", "Recovering:", status.recovery));
  setTimeout(watchRecovery, STATUS_INTERVAL_MS, signal);
}

function showConnectionState(live) {
  setChildren(link, h(`span.badge.${live ? "good" : "bad"}`, live ? "live" : "reconnecting"));
}

addEventListener("hashchange", () => navigate().then(() => session.caller && main.focus({ preventScroll: true })));
addEventListener("link", event => showConnectionState(event.detail));
addEventListener("signed-out", event => showSignIn(event.detail));
signOut.onclick = () => showSignIn();
navigate();
