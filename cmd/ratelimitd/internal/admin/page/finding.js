// One limit's row in a search's results.
import { $, showChoices, write } from "./dom.js";
import { ago, count, keyText, number, overrideText, roughly, span } from "./format.js";

export const blocks = (f) => !f.allowed && !f.shadow && !f.depends_on;

export const hasUsage = (f) => f.used > 0 || f.banned_for_ms > 0;

function stateOf(f) {
  const wait = roughly(f.retry_after_ms);
  if (f.unavailable) return "Refused while Redis is unavailable";
  if (f.depends_on) return `Which limit applies depends on ${f.depends_on.attribute}.`;
  if (f.unlimited) return "Exempt";
  if (f.allowed) return hasUsage(f) ? "Not blocked" : "No usage";
  if (f.shadow) return f.retry_after_ms ? `Would be blocked for ${wait}` : "Would be blocked outright";
  if (f.banned_for_ms) return `Banned, and blocked for ${wait} more`;
  if (f.algorithm === "concurrency" && f.count > 0) return "Blocked until a slot is freed";
  return f.retry_after_ms ? `Blocked for ${wait} more` : "Blocked outright";
}

function detailOf(f) {
  const certain = !f.depends_on && !f.unlimited && !f.override;
  return [
    f.override && `Live override: ${overrideText(f.override)}.`,
    certain && `${number(f.count)} ${span(f)}, from ${f.source}.`,
    f.unlimited && !f.override && `By ${f.source}.`,
    f.why && `Applies ${f.why}.`,
    f.denied && `${f.denied.shadow ? "Would have been denied" : "Denied"} ${count(f.denied.count, "time")}, last ${ago(f.denied.last)}.`,
    f.degraded && "These are only this replica's figures, because Redis is unavailable.",
  ].filter(Boolean).join(" ");
}

// fillFinding shows f in a row, whose buttons call on actions.
export function fillFinding(row, f, actions) {
  const measured = !f.depends_on && !f.unlimited && !f.unavailable;
  row.classList.toggle("blocked", blocks(f));
  $(".shadow-tag", row).hidden = !f.shadow;
  write(row, {
    ".name": f.name,
    ".key": f.everyone ? "(everyone)" : keyText(f.key),
    ".state": stateOf(f),
    ".detail": detailOf(f),
    ".left": measured ? `${number(f.remaining)} of ${number(f.capacity)} left` : f.depends_on && `${number(f.used)} used`,
  });
  $(".meter", row).hidden = !measured;
  $(".meter i", row).style.width = `${f.capacity ? 100 * (1 - f.remaining / f.capacity) : 100}%`;

  const { attribute, value, choices = [], values = choices } = f.depends_on ?? f.assumes ?? {};
  const lead = f.assumes ? `When last denied they had ${value ? `the ${attribute} ${keyText(value)}` : `no ${attribute}`}. If it is now ` : "";
  const answers = values.filter((other) => other !== value).map((other) => [other, () => actions.answer(attribute, other)]);
  showChoices($(".choices", row), lead, attribute ? [...answers, ["something else", () => actions.answer(attribute, "")]] : []);

  $(".reset", row).disabled = !hasUsage(f);
  $(".remove", row).hidden = !f.override;
  for (const action of ["reset", "edit", "remove"]) {
    const button = $(`.${action}`, row);
    button.setAttribute("aria-label", `${button.textContent.replace("…", "")} ${f.name} for ${keyText(f.key)}`);
    button.onclick = () => actions[action](f);
  }
}
