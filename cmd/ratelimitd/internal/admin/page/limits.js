import { $, syncRows, write } from "./dom.js";
import { duration, number, span } from "./format.js";

// A minute's counts come in this order. Each outcome is a class of the chart's, and some words.
const OUTCOMES = [["allowed", "allowed"], ["denied", "denied"], ["shadow", "would be denied"], ["refused", "refused"]];
const SHOWN = 12; // at first

let limits = [];
let showsAll = false;

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const totals = (minutes) => OUTCOMES.map((_, outcome) => sum(minutes.map((minute) => minute[outcome])));

function describe(minutes) {
  return totals(minutes).flatMap((n, outcome) => (n ? [`${number(n)} ${OUTCOMES[outcome][1]}`] : [])).join(", ");
}

// Busy is denying now, then in use now, and then the same over the hour.
function busiestFirst(a, b) {
  const rank = ({ minutes }) => [minutes.slice(-2), minutes].flatMap((some) => {
    const [allowed, ...turnedAway] = totals(some);
    return [sum(turnedAway), allowed];
  });
  const first = rank(a);
  return rank(b).map((n, i) => n - first[i]).find((difference) => difference !== 0) ?? 0;
}

function drawChart(svg, name, minutes) {
  const peak = Math.max(1, ...minutes.map(sum));
  const y = (minute, outcomes) => 40 - (39 * sum(minute.slice(0, outcomes))) / peak;
  OUTCOMES.forEach(([kind], outcome) => {
    const bars = minutes.map((minute, x) => (minute[outcome] ? `M${x} ${y(minute, outcome)}V${y(minute, outcome + 1)}h.85V${y(minute, outcome)}z` : ""));
    $(`.${kind}`, svg).setAttribute("d", bars.join(""));
  });
  svg.setAttribute("aria-label", `${name}: a peak of ${number(peak)} requests a minute`);
}

function fill(row, limit) {
  const { name, algorithm, ban_ms, minutes, keyless } = limit;
  const lately = describe(minutes.slice(-2));
  row.classList.toggle("idle", minutes.length === 0);
  $(".shadow-tag", row).hidden = !limit.shadow;
  write(row, {
    ".name": name,
    ".spec": algorithm ? `${number(limit.count)} ${span(limit)}, ${algorithm}${ban_ms ? `, bans for ${duration(ban_ms)}` : ""}` : "Not in this replica's files",
    ".totals": describe(minutes) || "No requests",
    ".lately": lately && `Last two minutes: ${lately}`,
    ".keyless": keyless && `${number(keyless)} had no ${limit.key.join(" or ")}, and shared one quota`,
  });
  drawChart($("svg", row), name, minutes);
}

export function showLimits(latest = limits) {
  limits = latest.toSorted(busiestFirst);
  const filter = $("#filter").value.trim().toLowerCase();
  const matching = limits.filter((limit) => limit.name.toLowerCase().includes(filter));
  const shown = showsAll ? matching : matching.slice(0, SHOWN);
  syncRows($("#limits"), "#limit-row", shown, (limit) => limit.name, fill);
  write(document, { "#more-limits": shown.length < matching.length && `Show all ${number(matching.length)}` });
}

$("#filter").oninput = () => showLimits();
$("#more-limits").onclick = () => {
  showsAll = true;
  showLimits();
};
