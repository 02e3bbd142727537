// The map of experts: its colour is where each one is, and its strength how much it has been used of late.
import { byId, showTable, whole } from "./common.js";

// By an expert's letter in /status, in the order of the legend.
const PLACES = {
  v: { name: "VRAM", colour: "--vram", meaning: "in VRAM, where the card computes it at once" },
  r: { name: "RAM", colour: "--ram", meaning: "in RAM, for the CPU to compute or the card to fetch" },
  s: { name: "SSD", colour: "--ssd", meaning: "on the SSD, to be read when a token needs it" },
};
const HALF_LIFE = 400; // tokens
const HOTTEST = 3, PALEST = 0.2; // an expert with that many times its even share has the full colour
const LEGEND = "Each token uses a few experts of each layer. The stronger the colour, the more it was used of late. " +
  "Point at one to learn more.";

const map = byId("map");
let places = [], uses = [], heat = [], shares = [], tokens = 0;
let picked = null; // { layer, expert }

// `shares` has each expert's heat over the mean of its layer.
function warm(now) {
  const total = now.prompt_tokens_total + now.output_tokens_total;
  const fade = 0.5 ** (Math.max(total - tokens, 0) / HALF_LIFE);
  heat = now.expert_uses.map((layer, y) => layer.map((count, x) => {
    const growth = count - (uses[y]?.[x] ?? 0);
    return growth < 0 ? count : fade * (heat[y]?.[x] ?? 0) + growth; // sleep starts the counts again
  }));
  shares = heat.map((layer) => {
    const mean = layer.reduce((sum, each) => sum + each, 0) / layer.length;
    return layer.map((each) => (mean ? each / mean : 0));
  });
  [places, uses, tokens] = [now.experts, now.expert_uses, total];
}

function draw() {
  Object.assign(map, { width: Math.max(...places.map((layer) => layer.length)), height: places.length });
  const pen = map.getContext("2d"), counts = {};
  for (const [letter, { name, colour }] of Object.entries(PLACES)) {
    let count = 0;
    pen.fillStyle = getComputedStyle(map).getPropertyValue(colour);
    places.forEach((layer, y) => {
      for (const { index: x } of layer.matchAll(letter)) {
        pen.globalAlpha = PALEST + (1 - PALEST) * Math.min(shares[y][x] / HOTTEST, 1);
        pen.fillRect(x, y, 1, 1);
        count++;
      }
    });
    counts[name] = whole(count);
  }
  showTable("places", counts);
}

function explain() {
  const { layer, expert } = picked ?? {}, place = PLACES[places[layer]?.[expert]];
  byId("expert").textContent = !place ? LEGEND :
    `Expert ${expert} of layer ${layer} is ${place.meaning}. Uses since loading: ${whole(uses[layer][expert])}. ` +
    `Of late: ${shares[layer][expert].toFixed(1)} times the layer's average.`;
}

function pick(layer, expert) {
  const within = (at, end) => Math.min(Math.max(Math.floor(at), 0), end - 1);
  picked = { layer: within(layer, map.height), expert: within(expert, map.width) };
  explain();
}

map.onpointermove = map.onpointerdown = ({ offsetX, offsetY }) =>
  pick((offsetY / map.clientHeight) * map.height, (offsetX / map.clientWidth) * map.width);

map.onmouseleave = map.onblur = () => {
  picked = null;
  explain();
};

map.onkeydown = (event) => {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!step) return;
  event.preventDefault();
  if (picked) pick(picked.layer + step[0], picked.expert + step[1]);
  else pick(0, 0);
};

export function showExperts(now) {
  byId("experts").hidden = !now.experts.length;
  if (!now.experts.length) return;
  warm(now);
  draw();
  explain();
}
