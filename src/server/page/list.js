// The list of chats, with search, export and import. The address's fragment names the open chat.
import { button, byId, element, notify, onFilesChosen, readText, showPanel } from "./common.js";
import { deleteChat, exported, importChats, loadChat, loadChats, onChange } from "./store.js";

const chats = new Map();
let shown; // what the list was last made from; making it again would take the focus away

export const openId = () => new URLSearchParams(location.hash.slice(1)).get("chat");
export const addressOf = (id) => `#${new URLSearchParams({ chat: id })}`;

function download(name, some) {
  const href = URL.createObjectURL(new Blob([exported(some)], { type: "application/json" }));
  element("a", { href, download: `${name}.json` }).click();
  URL.revokeObjectURL(href);
}

function rename(chat) {
  const title = prompt("The chat's name", chat.title)?.trim();
  if (title) dispatchEvent(new CustomEvent("rename", { detail: title }));
}

async function remove(chat) {
  if (!confirm(`Delete "${chat.title}"? This cannot be undone.`)) return;
  await deleteChat(chat.id);
}

function row({ id, title }) {
  const isOpen = id === openId();
  const link = element("a", { href: addressOf(id), title, onclick: () => showPanel() }, title);
  link.ariaCurrent = isOpen;
  return element("li", {}, link, isOpen && element("div", { className: "actions" },
    button("Rename", () => rename(chats.get(id))),
    button("Export", () => download(title, [chats.get(id)])),
    button("Delete", () => remove(chats.get(id)))));
}

function holds(chat, words) {
  const texts = chat.messages.flatMap(({ content, files = [] }) => [content, ...files.map((file) => file.name)]);
  const all = [chat.title, ...texts].join("\n").toLowerCase();
  return words.every((word) => all.includes(word));
}

function showList() {
  const words = byId("search").value.toLowerCase().match(/\S+/g);
  const found = [...chats.values()].filter((chat) => !words || holds(chat, words));
  found.sort((a, b) => b.updated - a.updated);
  const state = JSON.stringify([openId(), !words, found.map(({ id, title }) => [id, title])]);
  if (state === shown) return;
  shown = state;
  const none = element("li", { className: "note" }, words ? "No chat has those words." : "Chats stay in this browser.");
  byId("list").replaceChildren(...(found.length ? found.map(row) : [none]));
}

onChange(async (id) => {
  const chat = await loadChat(id);
  if (chat) chats.set(id, chat);
  else chats.delete(id);
  showList();
});

onFilesChosen("import", async ([file]) => {
  try {
    const count = await importChats(await readText(file));
    notify(count ? `Imported ${count} ${count === 1 ? "chat" : "chats"}` : "The file has no new chats");
  } catch (error) {
    notify(`Cannot import ${file.name}: ${error.message}`);
  }
});

byId("export").onclick = async () => download("hearth-chats", await loadChats());
byId("search").oninput = showList;
addEventListener("hashchange", showList);

loadChats().then((all) => {
  for (const chat of all) chats.set(chat.id, chat);
  showList();
});
