// Keeps the element #live fresh, on pages that have one, and makes clicks and Back safe.
// The forms work without it.
"use strict";

const EVERY_MS = 2000;
const STALE_AFTER_MS = 5000;
const PATIENCE_MS = 20000;
const UNAVAILABLE = 503;

const live = document.getElementById("live");
const stale = document.getElementById("stale");
const isProblem = document.querySelector("main.problem") !== null;

// Not `location.href`, since `fetch` refuses an address with a password in it.
const query = [...new URLSearchParams(location.search)].filter(([name, value]) => value && name !== "notice");
const address = `${location.origin}${location.pathname}?${new URLSearchParams(query)}`;

// The second click of a double click may land on the next page, on whatever is there.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("a, button")) event.preventDefault();
});

document.getElementById("dismiss")?.addEventListener("click", (event) => {
  if (event.detail < 2) event.target.closest(".notice").remove();
});

// Reloading a refused form sends it again. Once it has been left, Back should not offer that.
if (document.getElementById("refusal")) {
  addEventListener("click", (event) => {
    if (event.target.closest("a:not([target]), button")) history.replaceState(null, "");
  });
}

// A browser would put old text into a form that Back fetches again, beside new hidden fields, and
// saving that would undo others' edits. So forms forbid it, and the whole form is kept here.
const DRAFT = "draft";

function draft() {
  const kept = JSON.parse(sessionStorage.getItem(DRAFT));
  return kept?.address === address ? kept.fields : null;
}

function keepDraft(form) {
  form.addEventListener("input", () => {
    const fields = [...new FormData(form)].filter(([name]) => name !== "once");
    sessionStorage.setItem(DRAFT, JSON.stringify({ address, fields }));
  });
  if (document.getElementById("refusal")) return;
  const isReturn = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  if (!isReturn) sessionStorage.removeItem(DRAFT);
  for (const [name, value] of draft() ?? []) {
    if (form.elements[name]) form.elements[name].value = value;
  }
}

addEventListener("pageshow", (event) => {
  document.querySelector("form[role=search]")?.reset();
  // A page that Back has brought from memory is out of date, but one still being typed in stays.
  if (event.persisted && !draft()) location.reload();
});

// Replacing a link between press and release would lose the click.
let isPressed = false;
addEventListener("pointerdown", () => (isPressed = true));
for (const end of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(end, () => (isPressed = false));
}

function isSelected() {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(live, true);
}

function replace(fresh) {
  if (fresh.innerHTML === live.innerHTML) return;
  const focused = live.contains(document.activeElement) ? document.activeElement : null;
  const row = focused?.closest("[data-row]")?.dataset.row;
  live.replaceChildren(...fresh.childNodes);
  const freshRow = [...live.querySelectorAll("[data-row]")].find((it) => it.dataset.row === row);
  const controls = [...(freshRow?.querySelectorAll("[data-key]") ?? [])];
  const same = controls.find((it) => it.dataset.key === focused.dataset.key);
  (same ?? controls[0])?.focus({ preventScroll: true });
}

let freshAt = Date.now();
let fault = null;

function markIfStale() {
  const isOld = !isProblem && Date.now() - freshAt > STALE_AFTER_MS;
  const cause = fault ?? (!isProblem && isSelected() ? "The list is paused while text is selected" : null);
  const time = new Date(freshAt).toLocaleTimeString();
  const text = `${cause ?? "No update has come"}, so this may be out of date. It is from ${time}.`;
  if (stale.textContent !== text) stale.textContent = text;
  stale.hidden = !cause && !isOld;
}

// Returns what went wrong, or null.
async function refresh() {
  const askedAt = Date.now();
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const isOutage = response.status === UNAVAILABLE;
  // A page that was loaded during an outage lacks everything around #live.
  if (isProblem && !isOutage) location.reload();
  if (isProblem) return null;
  if (isOutage) return "The database cannot be reached";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) return `The page's server answers with status ${response.status}`;
  if (isPressed || isSelected()) return null;
  replace(fresh);
  freshAt = askedAt;
  return null;
}

async function keepFresh() {
  // A timer of its own, since a request may hang.
  setInterval(markIfStale, 250);
  for (;;) {
    await new Promise((resolve) => {
      setTimeout(resolve, EVERY_MS);
      document.onvisibilitychange = resolve;
    });
    if (!document.hidden) fault = await refresh().catch(() => "The page's server is not answering");
  }
}

// A row's buttons lead back here, and the row should then be where it was.
function keepScroll() {
  live.addEventListener("click", (event) => {
    if (event.target.closest("td .button, td button")) sessionStorage.setItem(address, scrollY);
  });
  const kept = sessionStorage.getItem(address);
  sessionStorage.removeItem(address);
  if (kept !== null) scrollTo(0, Number(kept));
}

if (live) {
  keepFresh();
  if (!isProblem) keepScroll();
}
const form = document.querySelector(".field")?.closest("form");
if (form) keepDraft(form);
if (document.querySelector(".notice")) sessionStorage.removeItem(DRAFT);
