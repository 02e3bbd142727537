// What the page's parts share: building elements, telling the user, the panels, and calling the server.

export const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes, and a false child is left out.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

export const button = (label, onclick, properties) =>
  element("button", { type: "button", onclick, ...properties }, label);

export const whole = (number) => Math.round(number).toLocaleString("en");

export function showTable(id, rows) {
  const shown = Object.entries(rows).filter(([, value]) => value);
  const pair = ([name, value]) => [element("dt", {}, name), element("dd", {}, value)];
  byId(id).replaceChildren(...shown.flatMap(pair));
}

let noticeTimer;

export function notify(text) {
  byId("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), 2000 + 80 * text.length);
}

addEventListener("unhandledrejection", ({ reason }) => notify(reason.message));

// navigator.clipboard would be missing wherever the page comes by plain HTTP from another machine.
export function copy(text) {
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  notify(document.execCommand("copy") ? "Copied" : "The browser does not allow copying");
  document.oncopy = null;
}

// UTF-8, or UTF-16 with its byte order mark, as Windows saves it. Lines come out ending in LF.
export async function readText(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2)] ?? "utf-8";
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    if (!text.includes("\0")) return text.replaceAll("\r\n", "\n");
  } catch { /* refused below */ }
  throw new Error(`${file.name} is not text in UTF-8 or UTF-16`);
}

// As a data URL.
export const readPicture = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

// The button `id` opens the hidden input `id`-file.
export function onFilesChosen(id, take) {
  const input = byId(`${id}-file`);
  byId(id).onclick = () => input.click();
  input.onchange = () => {
    take([...input.files]);
    input.value = "";
  };
}

// ---- The side panels, which a narrow window shows one at a time, in place of the chat

const openers = document.querySelectorAll(".opener");

export function showPanel(name = "") {
  document.body.dataset.panel = name;
  for (const opener of openers) opener.ariaExpanded = opener.getAttribute("aria-controls") === name;
}

for (const opener of openers) {
  opener.onclick = () => showPanel(opener.ariaExpanded === "true" ? "" : opener.getAttribute("aria-controls"));
}

// ---- The server

// Asks for the API key when the server wants one. It is kept for as long as the tab is open.
export async function request(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) byId("unlock").hidden = false;
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const message = body.error?.message ?? `the server answered ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  byId("unlock").hidden = true;
  byId("text").focus();
};
