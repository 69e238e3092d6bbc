// The two lists of keys: those most denied, and those with a live override.
import { $, syncRows, write } from "./dom.js";
import { ago, count, keyText, number, overrideText } from "./format.js";
import { search } from "./search.js";

const MOST_ROWS = 400; // past which a list is sorted again by itself

const idOf = ({ limit, key }) => JSON.stringify([limit, key]);

function showKeys(list, items, detailOf, keepPlaces) {
  syncRows(list, "#key-row", items, idOf, (row, item) => {
    write(row, { ".key": keyText(item.key), ".detail": `${item.limit}: ${detailOf(item)}` });
    $("button", row).setAttribute("aria-label", `Look up ${keyText(item.key)} under ${item.limit}`);
    $("button", row).onclick = () => search(item.key);
  }, keepPlaces && list.children.length < MOST_ROWS);
}

let denied = [];

export function showDenied(latest, keepPlaces = true) {
  denied = latest;
  showKeys($("#denied"), denied, (d) => `${number(d.count)} ${d.shadow ? "would be denied" : "denied"}, last ${ago(d.last)}`, keepPlaces);
}

export function showOverrides({ overrides, total }) {
  write(document, { "#override-count": total > overrides.length ? `the newest of ${number(total)}` : total && count(total, "key") });
  showKeys($("#overrides"), overrides, overrideText, $("#overrides").matches(":hover, :focus-within"));
}

$("#sort-denied").onclick = () => showDenied(denied, false);
