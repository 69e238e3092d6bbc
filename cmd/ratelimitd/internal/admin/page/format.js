export const number = (n) => n.toLocaleString("en");

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

const UNITS = [["d", 864e5], ["h", 36e5], ["min", 6e4], ["s", 1e3], ["ms", 1]];

// duration is exact, such as "2 min 30 s".
export function duration(ms) {
  const parts = UNITS.map(([unit, size], i) => [Math.floor((i ? ms % UNITS[i - 1][1] : ms) / size), unit]);
  return parts.filter(([n]) => n > 0).map((part) => part.join(" ")).join(" ") || "0 s";
}

// roughly rounds up to two units, for a time that is running.
export function roughly(ms) {
  const step = ms > 864e5 ? 36e5 : ms > 36e5 ? 6e4 : 1e3;
  return duration(Math.max(Math.ceil(ms / step), 1) * step);
}

export function ago(time) {
  const ms = Date.now() - Date.parse(time);
  return ms < 3000 ? "just now" : `${roughly(ms)} ago`;
}

// Control and direction characters are spelled out, so that one key cannot pass for another.
export const keyText = (key) => key === "" ? "(no key: one shared quota)" : key.replace(/\p{C}/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

// span words what a limit's count is of.
export const span = ({ algorithm, calendar, period_ms }) => algorithm === "concurrency" ? "at a time" : `per ${calendar ?? duration(period_ms)}`;

export function overrideText({ unlimited, count, until, reason }) {
  const change = unlimited ? "exempt" : count === 0 ? "blocked" : `a count of ${number(count)}`;
  return `${change} for ${roughly(Date.parse(until) - Date.now())} more${reason ? `: ${reason}` : ""}`;
}
