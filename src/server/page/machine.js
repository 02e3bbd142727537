// The live view beside the chat: /status, once a second while the tab is visible.
import { byId, element, request } from "./common.js";

// In the order of the legend; `letter` is the expert's mark in the map.
const PLACES = [
  { name: "VRAM", letter: "v", colour: "--vram" },
  { name: "RAM", letter: "r", colour: "--ram" },
  { name: "SSD", letter: "s", colour: "--ssd" },
];

const whole = (number) => Math.round(number).toLocaleString("en");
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

function list(id, rows) {
  const shown = Object.entries(rows).filter(([, value]) => value);
  const pair = ([name, value]) => [element("dt", {}, name), element("dd", {}, value)];
  byId(id).replaceChildren(...shown.flatMap(pair));
}

function showSpeed(now) {
  const growth = (name) => now[`${name}_total`] - (earlier[`${name}_total`] ?? 0);
  for (const [name, top, bottom, format] of RATIOS) {
    const sum = bottom.reduce((total, counter) => total + growth(counter), 0);
    if (sum > 0) speeds[name] = format(growth(top) / sum);
  }
  earlier = now;
  list("speed", { ...speeds, ...(now.vram_bytes ? {} : { [IN_VRAM]: "" }) });
}

// `layers` has a string for each layer, with a letter for each expert.
function showExperts(layers) {
  byId("experts").hidden = !layers.length;
  if (!layers.length) return;
  const map = Object.assign(byId("map"), { width: layers[0].length, height: layers.length });
  const pen = map.getContext("2d"), counts = {};
  for (const { name, letter, colour } of PLACES) {
    let count = 0;
    pen.fillStyle = getComputedStyle(map).getPropertyValue(colour);
    layers.forEach((layer, y) => {
      for (const run of layer.matchAll(`${letter}+`)) {
        pen.fillRect(run.index, y, run[0].length, 1);
        count += run[0].length;
      }
    });
    counts[name] = whole(count);
  }
  list("places", counts);
}

function activity(now) {
  if (now.status === "asleep") return "asleep; a message wakes it";
  if (now.status === "waking") return `waking: ${percent(now.progress)}`;
  return now.requests_running ? `${now.requests_running} running, ${now.requests_queued} waiting` : "idle";
}

function showStatus(now) {
  byId("model").textContent = now.model;
  byId("effort").hidden = !now.thinks;
  byId("state").textContent = `${now.device} · ${activity(now)}`;
  showSpeed(now);
  list("memory", {
    "VRAM in use": now.vram_bytes && size(now.vram_bytes),
    "RAM, at its peak": size(now.ram_peak_bytes),
    "Prompt cache in RAM": size(now.cache_ram_bytes),
    "Prompt cache on disk": size(now.cache_disk_bytes),
    Context: `${whole(now.context)} tokens`,
  });
  showExperts(now.experts);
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
    byId("state").textContent = await trouble(error);
  } finally {
    setTimeout(poll, 1000);
  }
}

poll();
