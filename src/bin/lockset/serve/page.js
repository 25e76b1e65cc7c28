// Refreshes the element #live, on pages that have one. Forms and confirmations are outside it.
"use strict";

const EVERY_MS = 2000;
const PATIENCE_MS = 20000;
const UNAVAILABLE = 503;

// Replacing a link between press and release would lose the click.
let isPressed = false;
addEventListener("pointerdown", () => (isPressed = true));
for (const end of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(end, () => (isPressed = false));
}

function isInUse(live) {
  const selection = getSelection();
  return isPressed || (!selection.isCollapsed && selection.containsNode(live, true));
}

function replace(live, fresh) {
  const focused = live.contains(document.activeElement) && document.activeElement.href;
  live.replaceWith(fresh);
  [...fresh.querySelectorAll("a")].find((a) => a.href === focused)?.focus({ preventScroll: true });
}

async function refresh(live) {
  // Not `location.href`, since `fetch` refuses an address with a password in it.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // A page that was loaded during an outage lacks everything around #live.
  const isBack = response.status !== UNAVAILABLE && document.querySelector("main.problem");
  if (isBack) return location.replace(address);
  const fresh = page.getElementById("live");
  if (!fresh) throw new Error(`status ${response.status}`);
  if (!isInUse(live)) replace(live, fresh);
}

async function keepFresh() {
  for (let live; (live = document.getElementById("live")); ) {
    await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    if (document.hidden) continue;
    const stale = document.getElementById("stale");
    await refresh(live).then(
      () => (stale.hidden = true),
      () => (stale.hidden = false),
    );
  }
}

keepFresh();
