// The open chat: showing it, adding to it, and saving it as it changes.
import { button, byId, notify, onFilesChosen, readPicture, readText, request, showPanel } from "./common.js";
import { addressOf, openId } from "./list.js";
import "./machine.js";
import { messageNode, submitOnEnter } from "./message.js";
import { writeReply } from "./reply.js";
import { askForSettings, lastSettings } from "./settings.js";
import { PICTURE_TYPES, addMessage, branchOf, chooseBranch, loadChat, newChat, onChange, saveChat } from "./store.js";

const MOST_TEXT_MIB = 4, MOST_PICTURE_MIB = 16, TITLE_LENGTH = 60, SAVE_MILLISECONDS = 1000;

const log = byId("log"), text = byId("text");
const replies = new Map(); // by chat's id, those under way: { chat, index, stopper }
let chat = newChat(lastSettings());
let files = []; // for the next message

// ---- Showing

const scrollToEnd = () => (log.scrollTop = log.scrollHeight);

function keepingTheEnd(change) {
  const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
  change();
  if (follows) scrollToEnd();
}

const nodeOf = (index) =>
  Object.assign(messageNode(chat, index, replies.get(chat.id)?.index === index, act), { index });
const shownNode = (index) => [...log.children].find((node) => node.index === index);

function showButtons() {
  byId("send").textContent = replies.has(chat.id) ? "Stop" : "Send";
  log.classList.toggle("busy", replies.has(chat.id));
}

function show() {
  keepingTheEnd(() => log.replaceChildren(...branchOf(chat).map(nodeOf)));
  showButtons();
}

function showFiles() {
  const drop = (file) => {
    files = files.filter((other) => other !== file);
    showFiles();
    text.focus();
  };
  const chip = (file) => button(`${file.name} ×`, () => drop(file), { ariaLabel: `Remove ${file.name}` });
  byId("attached").replaceChildren(...files.map(chip));
}

// ---- Replies

// Writes the open chat's last message. It goes on if another chat is opened meanwhile.
async function write() {
  const own = chat, index = chat.leaf, stopper = new AbortController();
  const choices = {
    model: byId("model").value || null,
    reasoning_effort: (!byId("effort").hidden && byId("effort").value) || null,
  };
  let frame;
  const onGrowth = () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => own === chat && keepingTheEnd(() => shownNode(index)?.update()));
  };
  const branch = branchOf(own).map((at) => own.messages[at]);
  const written = writeReply(own.settings, branch, choices, stopper.signal, onGrowth);
  const save = () => replies.has(own.id) && saveChat(own); // unless it has been deleted
  const saver = setInterval(save, SAVE_MILLISECONDS);
  replies.set(own.id, { chat: own, index, stopper });
  own.updated = Date.now();
  save();
  show();
  scrollToEnd();
  text.focus();
  await written;
  clearInterval(saver);
  await Promise.resolve(save()).catch((error) => notify(error.message)); // until then, keepUnsaved has it
  replies.delete(own.id);
  if (own !== chat) return;
  const old = shownNode(index), ended = nodeOf(index);
  ended.firstChild.open = old.firstChild.open; // the thinking
  keepingTheEnd(() => old.replaceWith(ended));
  showButtons();
}

function answer(question) {
  addMessage(chat, question, { role: "assistant", content: "", reasoning_content: "" });
  write();
}

function ask(parent, content, attached) {
  addMessage(chat, parent, { role: "user", content, files: attached });
  answer(chat.leaf);
}

const act = {
  regenerate: (index) => answer(chat.messages[index].parent),
  goOn() {
    chat.messages[chat.leaf].reasoning_content ??= "";
    write();
  },
  edit(index, content) {
    const { role, parent, files: attached, reasoning_content } = chat.messages[index];
    if (replies.has(chat.id)) return notify("Stop the reply first");
    if (role === "user") return ask(parent, content, attached);
    addMessage(chat, parent, { role, content, reasoning_content, note: "Edited", unfinished: true });
    chat.updated = Date.now();
    show();
    text.focus();
    saveChat(chat);
  },
  choose(index, label) {
    chooseBranch(chat, index);
    show();
    shownNode(index).querySelector(`[aria-label="${label}"]`).focus();
    saveChat(chat);
  },
};

// ---- Composing

function send() {
  const content = text.value.replace(/^\s*\n/, "").trimEnd(); // the first line may be indented code
  if (replies.has(chat.id) || (!content && !files.length)) return;
  chat.title ||= [...(content || files[0].name).trim().split("\n")[0]].slice(0, TITLE_LENGTH).join("");
  history.replaceState(null, "", addressOf(chat.id));
  ask(chat.leaf, content, files);
  text.value = "";
  files = [];
  showFiles();
}

// The server can tell only of the model that it holds.
async function warnIfBlind() {
  const { model_alias, modalities } = await (await request("props")).json();
  if (!modalities.vision && model_alias === byId("model").value) notify(`${model_alias} cannot see pictures`);
}

async function attach(chosen) {
  if (chosen.some((file) => PICTURE_TYPES.includes(file.type))) warnIfBlind();
  for (const file of chosen) {
    try {
      const isPicture = PICTURE_TYPES.includes(file.type), most = isPicture ? MOST_PICTURE_MIB : MOST_TEXT_MIB;
      if (file.size > most << 20) throw new Error(`${file.name} is larger than ${most} MiB`);
      const content = isPicture ? { picture: await readPicture(file) } : { text: await readText(file) };
      files.push({ name: file.name, ...content });
      showFiles();
    } catch (error) {
      notify(error.message);
    }
  }
}

byId("compose").onsubmit = (event) => {
  event.preventDefault();
  if (replies.has(chat.id)) replies.get(chat.id).stopper.abort();
  else send();
};
submitOnEnter(text, send);

onFilesChosen("attach", attach);
document.ondrop = (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  attach([...event.dataTransfer.files]);
};
// Text that is copied from an office program comes with a picture of itself.
text.onpaste = (event) => {
  if (event.clipboardData.types.includes("text/plain")) return;
  event.preventDefault();
  attach([...event.clipboardData.files]);
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};

text.addEventListener("keydown", (event) => event.key === "Escape" && replies.get(chat.id)?.stopper.abort());

byId("show-settings").onclick = () =>
  askForSettings(chat.settings, (settings) => {
    chat.settings = settings;
    if (chat.messages.length) saveChat(chat);
  });

addEventListener("rename", ({ detail }) => {
  chat.title = detail;
  saveChat(chat);
});

// ---- Opening

async function open() {
  const id = openId(), found = id && (replies.get(id)?.chat ?? (await loadChat(id)));
  if (id !== openId()) return;
  chat = found || newChat(lastSettings());
  show();
  scrollToEnd();
}

byId("new").onclick = () => {
  location.hash = "";
  showPanel();
  text.focus();
};

addEventListener("hashchange", open);

onChange(async (id, isOwn) => {
  const stored = await loadChat(id);
  if (!stored) {
    replies.get(id)?.stopper.abort();
    replies.delete(id);
  }
  if (id !== chat.id || replies.has(id) || (isOwn && stored)) return;
  chat = stored ?? newChat(lastSettings());
  show();
});

// ---- Reloading. The database cannot be waited for as the page goes, so what it may lack stays
// with the tab: the message in the making, and the latest words of each reply.

function keepUnsaved() {
  const written = [...replies.values()].map(({ chat: own, index }) => [own.id, index, own.messages[index]]);
  sessionStorage.setItem("replies", JSON.stringify(written));
  for (const kept of [[], files]) // there may be no room for the files
    sessionStorage.setItem("draft", JSON.stringify({ text: text.value, files: kept }));
}

async function restoreUnsaved() {
  const taken = (key) => {
    const kept = JSON.parse(sessionStorage.getItem(key));
    sessionStorage.removeItem(key);
    return kept;
  };
  const draft = taken("draft");
  text.value ||= draft?.text ?? "";
  files = draft?.files ?? [];
  showFiles();
  for (const [id, index, message] of taken("replies") ?? []) {
    const own = await loadChat(id), saved = own?.messages[index];
    if (!saved || !message.content.startsWith(saved.content)) continue; // another tab has gone on
    own.messages[index] = message;
    await saveChat(own);
  }
}

addEventListener("pagehide", keepUnsaved);
restoreUnsaved().finally(open);
