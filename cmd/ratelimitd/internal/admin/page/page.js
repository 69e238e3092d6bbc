// Signs in, and keeps every part of the page up to date.
import { call } from "./api.js";
import { $, write } from "./dom.js";
import { showHealth } from "./health.js";
import { showDenied, showOverrides } from "./keys.js";
import { showLimits } from "./limits.js";
import { clearFailure, refreshSearch } from "./search.js";

const REFRESH_MS = 2000;

let wasDegraded = false;

function showSignIn(needed) {
  const changes = $("main").hidden !== needed || $("#sign-in").hidden === needed;
  $("main").hidden = needed;
  $("#sign-in").hidden = !needed;
  if (changes) $(needed ? "#token" : "#query").focus();
}

async function refresh() {
  let trouble = "";
  try {
    const [status, overrides] = await Promise.all([call("GET", "v1/status"), call("GET", "v1/overrides")]);
    showHealth(status);
    showDenied(status.denied);
    showOverrides(overrides);
    showLimits(status.limits);
    showSignIn(false);
    if (wasDegraded && !status.redis.degraded) clearFailure();
    wasDegraded = Boolean(status.redis?.degraded);
    await refreshSearch();
  } catch (error) {
    if (error.status === 401) showSignIn(true);
    if (error.status !== 401) trouble = `${error.message}, so the figures are old.`;
    else if (sessionStorage.token) trouble = "That token was refused.";
  }
  write(document, { "#trouble": trouble });
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = $("#token").value.trim();
  $("#token").value = "";
  refresh();
};

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
