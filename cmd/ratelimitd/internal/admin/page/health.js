import { $, write } from "./dom.js";
import { ago } from "./format.js";

const IN_AN_OUTAGE = {
  local_share: "Each replica is enforcing its share of the limits (local_share).",
  allow_all: "All requests are let through, uncounted (allow_all).",
  deny_all: "All requests are refused (deny_all).",
};

function card(id, tone, headline, detail) {
  $(id).className = tone;
  write($(id), { strong: headline, p: detail });
}

export function showHealth({ redis, sources, replica, started_at, of_fleet }) {
  write(document, { "#replica": `Replica ${replica}, started ${ago(started_at)}` });
  document.querySelectorAll(".scope").forEach((tag) => (tag.textContent = of_fleet ? "whole fleet" : "this replica"));

  if (!redis) card("#redis", "", "Not in use", "Limits are kept in this replica's memory.");
  else if (redis.degraded) card("#redis", "bad", "Unavailable", `${IN_AN_OUTAGE[redis.mode]} ${redis.cause} It began ${ago(redis.since)}.`);
  else card("#redis", "good", "Healthy", `Limits are shared. The fallback, ${redis.mode}, is standing by.`);

  if (!redis) card("#replicas", "", "1", "Without Redis, nothing is shared.");
  else if (redis.replicas) card("#replicas", "", String(redis.replicas), "On this Redis, busy or idle.");
  else card("#replicas", "", "Not known", "They are counted through Redis.");

  const errors = sources.filter((source) => source.error).map((source) => source.error);
  const loaded = sources.map((source) => source.loaded_at).sort().at(-1);
  if (errors.length) card("#rules", "bad", "Reload failed", `${errors.join("\n")}\nThe earlier rules stay in force.`);
  else card("#rules", "good", "In force", `Loaded ${ago(loaded)}.`);
}
