// Live updates, dialogs and the theme switch. Every page also works without this file.
"use strict";

const REFRESH_MS = 2000;
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("mantou-theme") ?? "";

async function load(address) {
  const headers = { Accept: "text/html", "X-Refresh": "1" };
  // A page that was opened as user:password@host may not fetch an address that repeats them.
  const { pathname, search } = new URL(address);
  const response = await fetch(location.origin + pathname + search, { headers });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page };
}

// A row is known by its first link, and an action by its address. Neither ever turns into another.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const link = node.matches("tr, li") ? node.querySelector("a") : node.matches("[data-dialog]") && node;
  return link ? `${node.nodeName} ${link.getAttribute("href")}` : node.nodeName;
}

// Change only what differs, so that focus, selections and scroll positions stay.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const unused = new Map();
  for (const child of shown.childNodes) {
    unused.set(keyOf(child), [...(unused.get(keyOf(child)) ?? []), child]);
  }
  const children = [...fresh.childNodes].map((child) => {
    const known = unused.get(keyOf(child))?.shift();
    if (known) patch(known, child);
    return known ?? child;
  });
  for (const gone of [...unused.values()].flat()) gone.remove();
  children.forEach((child, i) => {
    if (shown.childNodes[i] !== child) shown.insertBefore(child, shown.childNodes[i] ?? null);
  });
}

async function refresh() {
  const stale = document.getElementById("stale");
  let problem = "";
  try {
    const { response, page } = await load(location.href);
    if (!response.ok) problem = page.getElementById("problem")?.textContent ?? "";
    const focused = document.activeElement;
    for (const region of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(region.id);
      if (fresh) patch(region, fresh);
    }
    // A row that has moved loses the focus on its way.
    if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  } catch {
    problem = "The broker does not answer, so these figures are out of date. Trying again…";
  }
  if (stale.textContent !== problem) stale.textContent = problem;
  stale.hidden = !problem;
}

function keepFresh() {
  const pause = document.getElementById("pause");
  let paused = false;
  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.setAttribute("aria-pressed", paused);
  });
  const tick = async () => {
    const began = performance.now();
    if (!paused && !document.hidden && !document.querySelector("dialog[open]")) await refresh();
    // A page that is costly to make is asked for less often.
    setTimeout(tick, Math.max(REFRESH_MS, 10 * (performance.now() - began)));
  };
  setTimeout(tick, REFRESH_MS);
}

async function openDialog(link) {
  const dialog = document.querySelector("dialog");
  const step = await load(link.href).then(({ page }) => page.getElementById("step"), () => null);
  if (!step) {
    location.href = link.href;
    return;
  }
  dialog.replaceChildren(step);
  dialog.showModal();
}

document.addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const link = event.target.closest("a[data-dialog], dialog a[data-cancel]");
  if (!link) return;
  event.preventDefault();
  if ("cancel" in link.dataset) link.closest("dialog").close();
  else openDialog(link);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

document.addEventListener("DOMContentLoaded", () => {
  const theme = document.getElementById("theme");
  theme.hidden = false;
  theme.addEventListener("click", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const wanted = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = wanted === system ? "" : wanted;
    localStorage.setItem("mantou-theme", root.dataset.theme);
  });
  if (document.querySelector("main [data-live]:not(#alarm)")) keepFresh();
});
