// The server beside the chat: its models, sleep, and /status once a second while the tab is visible.
import { byId, element, request, showTable, whole } from "./common.js";
import { showExperts } from "./map.js";

const perSecond = (rate) => `${rate < 100 ? rate.toFixed(1) : whole(rate)} tokens/s`;
const percent = (share) => `${whole(100 * share)}%`;
const size = (bytes) =>
  bytes < 2 ** 30 ? `${whole(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`;

const IN_VRAM = "Experts found in VRAM";

// Each is one counter's growth over the sum of others', for the last second in which those grew.
const RATIOS = [
  ["Writing", "output_tokens", ["decode_seconds"], perSecond],
  ["Reading", "prompt_tokens", ["prefill_seconds"], perSecond],
  ["Prompt from cache", "cached_tokens", ["cached_tokens", "prompt_tokens"], percent],
  ["Drafts accepted", "accepted_tokens", ["drafted_tokens"], percent],
  [IN_VRAM, "experts_hit", ["experts_hit", "experts_missed"], percent],
];

const speeds = { Writing: "–", Reading: "–" };
let earlier = {};

function showSpeed(now) {
  const growth = (name) => now[`${name}_total`] - (earlier[`${name}_total`] ?? 0);
  for (const [name, top, bottom, format] of RATIOS) {
    const sum = bottom.reduce((total, counter) => total + growth(counter), 0);
    if (sum > 0) speeds[name] = format(growth(top) / sum);
  }
  earlier = now;
  showTable("speed", { ...speeds, ...(now.vram_bytes ? {} : { [IN_VRAM]: "" }) });
}

// The picker follows the model that is loaded, until the user picks one.
const picker = byId("model");
let loaded, picked;

async function listModels() {
  const { data } = await (await request("v1/models")).json();
  const names = [...new Set([...data.map(({ id }) => id), loaded])];
  if (names.join() !== [...picker.options].map(({ value }) => value).join()) {
    picker.replaceChildren(...names.map((value) => element("option", { value }, value)));
  }
  picker.value = names.includes(picked) ? picked : loaded;
}

picker.onchange = () => (picked = picker.value);
addEventListener("focus", () => loaded && listModels().catch(() => {})); // the state line tells of faults

byId("sleep").onclick = () => request(byId("sleep").value, { method: "POST" });

function activity(now) {
  if (now.status === "asleep") return "asleep; a message wakes it";
  if (now.status === "waking") return `waking: ${percent(now.progress)}`;
  return now.requests_running ? `${now.requests_running} running, ${now.requests_queued} waiting` : "idle";
}

// A screen reader speaks each change.
function showState(text) {
  if (byId("state").textContent !== text) byId("state").textContent = text;
}

function showStatus(now) {
  const isAwake = now.status === "ok";
  Object.assign(byId("sleep"), {
    hidden: false,
    textContent: isAwake ? "Sleep" : "Wake",
    value: isAwake ? "sleep" : "wake",
    title: isAwake ? "Free the card's memory until the next message" : "Load the model again",
  });
  if (now.model !== loaded) {
    loaded = now.model;
    listModels();
  }
  byId("effort").hidden = !now.thinks;
  showState([now.device, activity(now)].filter(Boolean).join(" · "));
  showSpeed(now);
  showTable("memory", {
    "VRAM in use": now.vram_bytes && size(now.vram_bytes),
    ...(now.cards.length > 1 && Object.fromEntries(now.cards.map((card, index) =>
      [`Card ${index + 1}: ${card.name}`, card.vram_bytes && size(card.vram_bytes)]))),
    "RAM, at its peak": size(now.ram_peak_bytes),
    "Prompt cache in RAM": size(now.cache_ram_bytes),
    "Prompt cache on disk": size(now.cache_disk_bytes),
    Context: `${whole(now.context)} tokens`,
  });
  showExperts(now);
}

async function trouble(error) {
  if (error.status !== 503) return error.status ? error.message : "The server does not answer.";
  const { progress = 0 } = await fetch("health").then((r) => r.json(), () => ({}));
  return `Loading the model: ${percent(progress)}`;
}

async function poll() {
  try {
    if (!document.hidden && byId("unlock").hidden) showStatus(await (await request("status")).json());
  } catch (error) {
    showState(await trouble(error));
  } finally {
    setTimeout(poll, 1000);
  }
}

poll();
