// The search box, and what it finds.
import { call, targetOf } from "./api.js";
import { $, showChoices, syncRows, write } from "./dom.js";
import { editOverride } from "./editor.js";
import { blocks, fillFinding, hasUsage } from "./finding.js";
import { count, keyText } from "./format.js";

let shown; // the text whose results are on show
let asked = 0; // numbers the requests, so that a slow answer cannot replace a newer one
let acting = false;

function verdictOf({ limits }) {
  if (limits.some((f) => f.unavailable && !f.shadow)) return ["bad", "Refused while Redis is unavailable."];
  const blocking = limits.filter(blocks).map((f) => f.name);
  if (blocking.length) return ["bad", `Blocked by ${new Intl.ListFormat("en").format(blocking)}.`];
  const open = limits.find((f) => f.depends_on);
  if (open) return ["", `Whether they are blocked depends on their ${open.depends_on.attribute}.`];
  if (limits.some((f) => hasUsage(f) || f.override || f.denied)) return ["good", "Not blocked."];
  return ["", "This key has no usage under any limit. Check its spelling."];
}

function show(results, keepPlaces) {
  const [tone, verdict] = verdictOf(results);
  const idOf = (f) => JSON.stringify([f.name, f.key]);
  const fill = (row, f) => fillFinding(row, f, actions);
  // A limit that was listed stays listed, as after its reset.
  const listed = new Set(keepPlaces ? [...$("#findings").children].map((row) => row.dataset.id) : []);
  const idle = results.idle.filter((f) => !listed.has(idOf(f)));
  const findings = [...results.limits, ...results.idle.filter((f) => listed.has(idOf(f)))];

  $("#verdict").className = tone;
  write(document, {
    "#verdict": verdict,
    "#idle summary": `${count(idle.length, "other limit")} with no usage`,
    "#unmatched summary": `${count(results.unmatched.length, "limit")} that such a request does not match`,
  });
  showChoices($("#similar"), "Lately denied, and alike: ", results.similar.map((key) => [keyText(key), () => search(key)]));
  syncRows($("#findings"), "#finding-row", findings, idOf, fill, keepPlaces);
  syncRows($("#idle ul"), "#finding-row", idle, idOf, fill);
  syncRows($("#unmatched ul"), "#unmatched-row", results.unmatched, (u) => u.name, (row, u) => write(row, { ".name": u.name, ".why": u.why }));
  $("#idle").hidden = idle.length === 0;
  $("#unmatched").hidden = results.unmatched.length === 0;
}

const say = (text, tone = "") => {
  $("#outcome").className = tone;
  write(document, { "#outcome": text });
};

// refreshSearch brings the results up to date, if there are any. Whichever answer first shows them moves the focus there.
export async function refreshSearch() {
  if (shown === undefined) return;
  const request = ++asked;
  try {
    const results = await call("POST", "v1/search", { text: shown });
    if (request !== asked) return;
    show(results, !$("#results").hidden);
  } catch (error) {
    if (request !== asked) return;
    show({ limits: [], idle: [], unmatched: [], similar: [] }, false);
    write(document, { "#verdict": `${error.message}.` });
  }
  if ($("#results").hidden) {
    $("#results").hidden = false;
    $("#verdict").focus();
  }
}

export function search(text) {
  $("#query").value = shown = text;
  $("#results").hidden = true;
  say("");
  refreshSearch();
}

// act makes one change at a time, so that a double click is one.
async function act(method, path, f, success) {
  if (acting) return;
  acting = true;
  try {
    await call(method, path, targetOf(f.name, f));
    say(success);
  } catch (error) {
    say(`${error.message}.`, "bad");
  }
  await refreshSearch();
  acting = false;
}

// clearFailure drops a message that Redis's return has made untrue.
export const clearFailure = () => $("#outcome").className === "bad" && say("");

const actions = {
  reset(f) {
    if (f.key === "" && !acting && !confirm(`${f.name} has one quota that everyone shares. Reset it for everyone?`)) return;
    act("POST", "v1/reset", f, `Reset under ${f.name}.`);
  },
  remove: (f) => act("DELETE", "v1/overrides", f, `The override of ${f.name} has ended.`),
  edit: (f) => editOverride(f, () => {
    say(`The override of ${f.name} is set, and reaches every replica within 2 s.`);
    refreshSearch();
  }),
  answer: (attribute, value) => search(`${shown} ${attribute}=${value}`),
};

$("#search").onsubmit = (event) => {
  event.preventDefault();
  search($("#query").value.trim());
};
// Results go as soon as the text changes, so that no button acts on a key that is no longer in the box.
$("#query").oninput = () => {
  shown = undefined;
  asked++;
  $("#results").hidden = true;
};
