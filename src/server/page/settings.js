// The system prompt and sampling. Each chat has its own, and a new one starts from the last saved.
import { byId } from "./common.js";
import { SAMPLING } from "./store.js";

const dialog = byId("settings-dialog"), form = byId("settings");

export const lastSettings = () => JSON.parse(localStorage.getItem("settings") ?? "{}");

export function askForSettings(settings, take) {
  for (const name of ["system", ...SAMPLING]) form.elements[name].value = settings[name] ?? "";
  form.onsubmit = () => {
    const given = SAMPLING.filter((name) => form.elements[name].value);
    const numbers = given.map((name) => [name, form.elements[name].valueAsNumber]);
    const chosen = { system: form.elements.system.value.trim(), ...Object.fromEntries(numbers) };
    take(chosen);
    localStorage.setItem("settings", JSON.stringify(chosen));
  };
  dialog.showModal();
}

byId("cancel-settings").onclick = () => dialog.close();

byId("effort").value = localStorage.getItem("effort") ?? "";
byId("effort").onchange = () => localStorage.setItem("effort", byId("effort").value);
