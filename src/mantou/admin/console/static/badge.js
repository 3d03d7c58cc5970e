// The badge says what the broker last answered, on every page and whether or not updates are paused.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  const ASK_EVERY_MS = 2000;
  const PATIENCE_MS = 4000;
  const badge = document.querySelector("#role .badge");
  if (!badge) return;

  async function ask() {
    let [text, tone] = ["No answer", "bad"];
    try {
      const signal = AbortSignal.timeout(PATIENCE_MS);
      const state = await (await fetch(`${location.origin}/readyz`, { signal })).json();
      text = state.role[0].toUpperCase() + state.role.slice(1);
      if (state.role === "active" && !state.ready) text = "Store failing";
      else if (state.role !== "damaged") tone = state.ready ? "good" : "warn";
    } catch {
      // It is down, frozen or out of reach.
    }
    badge.textContent = text;
    badge.className = `badge ${tone}`;
    document.body.classList.toggle("silent", text === "No answer");
    setTimeout(ask, ASK_EVERY_MS);
  }
  setTimeout(ask, ASK_EVERY_MS);
});
