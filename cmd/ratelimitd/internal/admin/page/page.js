// Everything from the server goes in through textContent, so a key is only ever text.
const $ = (selector, within = document) => within.querySelector(selector);
const number = (n) => Math.round(n).toLocaleString("en");
const POINTS = 120; // in a chart, one a second

const histories = new Map(); // by limit name
let latest; // when the last status came
let shown; // the target of the lookup on show

async function call(path, body) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${sessionStorage.token ?? ""}` },
    signal: AbortSignal.timeout(5000),
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.message), { status: response.status });
  return answer;
}

function duration(ms) {
  for (const [unit, size] of [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3]]) {
    if (ms >= 2 * size || (ms >= size && ms % size === 0)) return `${Math.round(ms / size)} ${unit}`;
  }
  return `${Math.round(ms)} ms`;
}

function ago(time) {
  const ms = Date.now() - Date.parse(time);
  return ms < 2000 ? "just now" : `${duration(ms)} ago`;
}

// Control and direction characters are spelled out, so that one key cannot pass for another.
const keyText = (key) => key === "" ? "(no key: one shared quota)" : key.replace(/\p{C}/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// Rows are updated in place, and stay put while they have the keyboard's focus or the pointer.
function syncRows(list, template, items, idOf, fill) {
  const rows = new Map([...list.children].map((row) => [row.dataset.id, row]));
  const still = list.matches(":focus-within, :hover");
  for (const [position, item] of items.entries()) {
    const id = String(idOf(item));
    const row = rows.get(id) ?? $(template).content.firstElementChild.cloneNode(true);
    row.dataset.id = id;
    fill(row, item);
    const isNew = !rows.delete(id);
    if (isNew && still) list.append(row);
    else if (!still && list.children[position] !== row) list.insertBefore(row, list.children[position] ?? null);
  }
  rows.forEach((row) => row.remove());
}

function card(id, tone, headline, detail) {
  $(id).className = tone;
  $("strong", $(id)).textContent = headline;
  $("p", $(id)).textContent = detail;
}

function showHealth({ redis, sources, replica, started_at }) {
  $("#replica").textContent = `Replica ${replica}, started ${ago(started_at)}`;
  $("#lookup-scope").textContent = redis && !redis.degraded ? "fleet" : "this replica";
  if (!redis) card("#redis", "", "Not in use", "Limits are kept in this replica's memory.");
  else if (redis.degraded) card("#redis", "bad", "Unavailable", `On the fallback since ${ago(redis.since)}. ${redis.cause}`);
  else card("#redis", "good", "Healthy", "Limits are shared. The fallback is standing by.");
  card("#replicas", "", redis?.replicas ?? 1, !redis ? "Without Redis, nothing is shared." : redis.degraded ? "As last counted through Redis." : "Counted through Redis, among those using these limits.");

  const failed = sources.find((source) => source.error);
  const loaded = sources.map((source) => source.loaded_at).sort().at(-1);
  if (failed) card("#rules", "bad", "Reload failed", `${failed.error}. The rules loaded ${ago(failed.loaded_at)} stay in force.`);
  else card("#rules", "good", "In force", `Loaded ${ago(loaded)}.`);
}

function record(limits, seconds) {
  for (const limit of limits) {
    const last = histories.get(limit.name);
    const rate = (field) => Math.max(limit[field] - last[field], 0) / seconds;
    limit.points = last ? [...last.points, { allowed: rate("allowed"), denied: rate("denied") }].slice(-POINTS) : [];
    limit.denying = limit.points.slice(-10).some((point) => point.denied > 0);
  }
  histories.clear();
  limits.forEach((limit) => histories.set(limit.name, limit));
}

function fillLimit(row, { name, shadow, algorithm, count, period_ms, calendar, ban_ms, allowed, denied, key, keyless, points }) {
  const now = points.at(-1) ?? { allowed: 0, denied: 0 };
  const verb = shadow ? "would be denied" : "denied";
  const span = algorithm === "concurrency" ? "at a time" : `per ${calendar ?? duration(period_ms)}`;
  $(".name", row).textContent = name;
  $(".tag", row).hidden = !shadow;
  $(".spec", row).textContent = algorithm && `${number(count)} ${span}, ${algorithm}${ban_ms ? `, bans for ${duration(ban_ms)}` : ""}`;
  $(".now", row).textContent = `${number(now.allowed)}/s allowed, ${number(now.denied)}/s ${verb}`;
  $(".now", row).classList.toggle("bad", now.denied > 0 && !shadow);
  $(".totals", row).textContent = `${number(allowed)} allowed, ${number(denied)} ${verb} in all`;
  $(".keyless", row).hidden = !keyless;
  $(".keyless", row).textContent = keyless ? `${number(keyless)} had no ${key.join(" or ")}, and shared one quota` : "";

  const peak = Math.max(1, ...points.map((p) => p.allowed + p.denied));
  const y = (value) => 40 - (38 * value) / peak;
  const width = POINTS / Math.max(points.length, 30);
  const bars = (from, to) => points.map((p, i) => `M${POINTS - (points.length - i) * width} ${y(from(p))}V${y(to(p))}h${width}V${y(from(p))}z`).join("");
  $("path.allowed", row).setAttribute("d", bars(() => 0, (p) => p.allowed));
  $("path.denied", row).setAttribute("d", bars((p) => p.allowed, (p) => p.allowed + p.denied));
  $("svg", row).setAttribute("aria-label", `${name}: a peak of ${number(peak)} requests a second`);
}

function fillDenied(row, { id, key, limit, count, last }) {
  const shadow = histories.get(limit)?.shadow;
  $(".key", row).textContent = keyText(key);
  $(".limit", row).textContent = limit + (shadow ? " (shadow)" : "");
  $(".count", row).textContent = `${number(count)} ${shadow ? "would be denied" : "denied"}`;
  $(".last", row).textContent = `latest: ${ago(last)}`;
  $("button", row).setAttribute("aria-label", `Look up ${keyText(key)} under ${limit}`);
  $("button", row).onclick = () => act("v1/lookup", { id });
}

function showChoices(limits) {
  const select = $("#lookup-limit");
  const names = limits.filter((limit) => limit.algorithm).map((limit) => limit.name);
  if (names.join("\n") !== [...select.options].map((option) => option.value).join("\n")) {
    const chosen = select.value;
    select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  }
  showHint();
}

function showHint() {
  const limit = histories.get($("#lookup-limit").value);
  $("#key-hint").textContent = !limit ? ""
    : limit.name.startsWith("envoy/") ? "The key is the descriptor, as key=value|key=value."
    : limit.key.length ? `Its key is made of the attributes: ${limit.key.join("|")}` : "This limit has one quota for everyone: leave the key empty.";
}

async function act(path, target) {
  $("#result").hidden = false;
  try {
    const [usage] = (await call(path, target)).limits;
    const wasReset = path === "v1/reset";
    const blocked = histories.get(usage.name)?.shadow ? "Would be blocked" : usage.banned_for_ms ? "Banned" : "Blocked";
    const state = usage.allowed ? "Not blocked" : usage.retry_after_ms ? `${blocked} for ${duration(usage.retry_after_ms)} more` : `${blocked} outright`;
    shown = target;
    $("#result-key").textContent = keyText(usage.key);
    $("#result-text").textContent = `${wasReset ? "Reset. " : ""}${state} under ${usage.name}: ${number(usage.remaining)} of ${number(usage.capacity)} left.`
      + (usage.degraded ? " This is only this replica's share, because Redis is unavailable." : "");
    $("#reset").hidden = wasReset;
  } catch (error) {
    $("#result-key").textContent = "";
    $("#result-text").textContent = `That failed: ${error.message}`;
    $("#reset").hidden = true;
  }
  $("#result").focus();
}

async function refresh() {
  let trouble = "";
  try {
    const status = await call("v1/status");
    const now = performance.now();
    record(status.limits, latest ? (now - latest) / 1000 : 1);
    latest = now;
    showHealth(status);
    syncRows($("#limits"), "#limit-row", status.limits.toSorted((a, b) => b.denying - a.denying), (limit) => limit.name, fillLimit);
    syncRows($("#denied"), "#denied-row", status.denied, (denied) => denied.id, fillDenied);
    $("#none-denied").hidden = status.denied.length > 0;
    showChoices(status.limits);
    $("main").hidden = false;
    $("#sign-in").hidden = true;
  } catch (error) {
    if (error.status !== 401) {
      trouble = `This replica is not answering, so the figures are old: ${error.message}`;
    } else {
      if (sessionStorage.token) trouble = "That token was refused.";
      $("main").hidden = true;
      if ($("#sign-in").hidden) {
        $("#sign-in").hidden = false;
        $("#token").focus();
      }
    }
  }
  $("#trouble").hidden = !trouble;
  if ($("#trouble").textContent !== trouble) $("#trouble").textContent = trouble;
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = $("#token").value.trim();
  $("#token").value = "";
  refresh();
};
$("#lookup").onsubmit = (event) => {
  event.preventDefault();
  act("v1/lookup", { limit: $("#lookup-limit").value, key: $("#lookup-key").value });
};
$("#lookup-limit").onchange = showHint;
$("#reset").onclick = () => act("v1/reset", shown);

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
