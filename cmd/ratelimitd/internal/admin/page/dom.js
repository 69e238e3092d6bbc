// Everything from the server goes in through textContent, so a key is only ever text.
export const $ = (selector, within = document) => within.querySelector(selector);

// write sets the text of several elements, and hides those that have none.
export function write(within, texts) {
  for (const [selector, text] of Object.entries(texts)) {
    const element = $(selector, within);
    if (element.textContent !== (text || "")) element.textContent = text || "";
    element.hidden = !text;
  }
}

// syncRows makes a list show some items, updating its rows in place. With keepPlaces no row moves or goes,
// so that no button slips from under the pointer: new ones are added at the end, and old ones fade.
export function syncRows(list, template, items, idOf, fill, keepPlaces = false) {
  const rows = new Map([...list.children].map((row) => [row.dataset.id, row]));
  for (const [position, item] of items.entries()) {
    const id = idOf(item);
    const row = rows.get(id) ?? $(template).content.firstElementChild.cloneNode(true);
    row.dataset.id = id;
    row.classList.remove("gone");
    fill(row, item);
    const isNew = !rows.delete(id);
    if (keepPlaces && isNew) list.append(row);
    else if (!keepPlaces && list.children[position] !== row) list.insertBefore(row, list.children[position] ?? null);
  }
  rows.forEach((row) => (keepPlaces ? row.classList.add("gone") : row.remove()));
}

// showChoices fills an element with a lead, and a button for each [label, action].
export function showChoices(element, lead, choices) {
  const state = JSON.stringify([lead, choices.map(([label]) => label)]);
  element.hidden = choices.length === 0;
  if (element.dataset.state === state) return;
  element.dataset.state = state;
  element.replaceChildren(lead, ...choices.map(([label, action]) => Object.assign(document.createElement("button"), { type: "button", textContent: label, onclick: action })));
}
