// The dialog that sets an override.
import { call, targetOf } from "./api.js";
import { $, write } from "./dom.js";
import { keyText, span } from "./format.js";

const dialog = $("#editor");
const form = $("form", dialog);

form.change.onchange = () => {
  form.count.disabled = form.count.parentElement.hidden = form.change.value !== "count";
};
$("#editor-cancel").onclick = () => dialog.close();

// editOverride opens the dialog on a finding, and calls done when the override is set.
export function editOverride(f, done) {
  form.reset();
  form.change.onchange();
  form.count.value = f.override?.count || "";
  form.reason.value = f.override?.reason ?? "";
  write(dialog, {
    "#editor-limit": f.name,
    "#editor-key": f.everyone ? "everyone" : keyText(f.key),
    "#editor-unit": `Count ${span(f)}`,
    "#editor-problem": "",
  });
  form.onsubmit = async (event) => {
    event.preventDefault();
    const numbers = { count: { count: form.count.valueAsNumber }, block: { count: 0 }, exempt: { unlimited: true } }[form.change.value];
    try {
      await call("PUT", "v1/overrides", { ...targetOf(f.name, f), ...numbers, for: form.for.value, reason: form.reason.value });
      dialog.close();
      done();
    } catch (error) {
      write(dialog, { "#editor-problem": `${error.message}.` });
    }
  };
  dialog.showModal();
  form.count.focus();
}
