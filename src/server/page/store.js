// Chats, as the browser's IndexedDB and exported files hold them. docs/serving.md gives the format.
// A chat's messages form a tree, so that an edit or a second try keeps the first. `leaf` is the
// index of the last message on the branch that is shown.

const FORMAT = "hearth-chats", VERSION = 1;

export const SAMPLING = [
  "temperature", "top_p", "top_k", "min_p", "presence_penalty", "repeat_penalty", "max_tokens", "seed",
];

export const PICTURE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];

export function newChat(settings) {
  const id = [...crypto.getRandomValues(new Uint32Array(3))].map((part) => part.toString(36)).join("");
  return { version: VERSION, id, title: "", updated: Date.now(), settings, messages: [], leaf: null };
}

// ---- The tree. A message is named by its index, and the root by null.

export function addMessage(chat, parent, message) {
  chat.leaf = chat.messages.push({ parent, ...message }) - 1;
}

export function branchOf(chat) {
  const branch = [];
  for (let at = chat.leaf; at !== null; at = chat.messages[at].parent) branch.push(at);
  return branch.reverse();
}

export const childrenOf = (chat, parent) =>
  chat.messages.flatMap((message, index) => (message.parent === parent ? [index] : []));

// Shows the newest branch through a message.
export function chooseBranch(chat, index) {
  for (let at = index; at !== undefined; at = childrenOf(chat, at).at(-1)) chat.leaf = at;
}

// ---- The database

const outcome = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const opening = indexedDB.open("hearth", VERSION);
opening.onupgradeneeded = () => opening.result.createObjectStore("chats", { keyPath: "id" });
const database = outcome(opening);

// Every tab hears the id of each chat that changes, and whether it made the change itself.
const otherTabs = new BroadcastChannel("chats"), listeners = [];
export const onChange = (listener) => listeners.push(listener);
otherTabs.onmessage = ({ data }) => listeners.forEach((listener) => listener(data, false));

async function change(id, work) {
  try {
    const transaction = (await database).transaction("chats", "readwrite");
    work(transaction.objectStore("chats"));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    throw new Error(`The browser cannot save the chat: ${error.message || error.name}`);
  }
  otherTabs.postMessage(id);
  listeners.forEach((listener) => listener(id, true));
}

const reading = async () => (await database).transaction("chats").objectStore("chats");

export const loadChat = async (id) => outcome((await reading()).get(id));
export const loadChats = async () => outcome((await reading()).getAll());
export const saveChat = (chat) => change(chat.id, (chats) => chats.put(chat));
export const deleteChat = (id) => change(id, (chats) => chats.delete(id));

// ---- Files

export const exported = (chats) => JSON.stringify({ format: FORMAT, version: VERSION, chats }, null, 1);

const isText = (value) => typeof value === "string";
const isIndexBelow = (value, end) => value === null || (Number.isInteger(value) && value >= 0 && value < end);
const isPicture = (url) => isText(url) && PICTURE_TYPES.some((type) => url.startsWith(`data:${type};base64,`));
const isFile = (file) => isText(file?.name) && (file.picture ? isPicture(file.picture) : isText(file.text));

function isMessage(message, index) {
  const { role, parent, content, reasoning_content = "", note = "", files = [] } = message ?? {};
  return ["user", "assistant"].includes(role) && isIndexBelow(parent, index) &&
    [content, reasoning_content, note].every(isText) && Array.isArray(files) && files.every(isFile);
}

function isChat(chat) {
  const { id, title, updated, settings, messages, leaf } = chat ?? {};
  return isText(id) && isText(title) && Number.isFinite(updated) && settings && isText(settings.system ?? "") &&
    Array.isArray(messages) && messages.every(isMessage) && isIndexBelow(leaf, messages.length);
}

function chatsIn(text) {
  const { format, version, chats } = JSON.parse(text) ?? {};
  if (format !== FORMAT) throw new Error("it is not a file of chats that this page exported");
  if (version !== VERSION) throw new Error(`it is of version ${version}, and this hearth reads ${VERSION}`);
  if (!Array.isArray(chats)) throw new Error("it has no list of chats");
  const damaged = chats.findIndex((chat) => !isChat(chat));
  if (damaged >= 0) throw new Error(`chat ${damaged + 1} is damaged`);
  return chats.map((chat) => ({ ...chat, version }));
}

// Nothing is overwritten: a chat that is here with other messages comes in as a copy.
// Returns how many were added.
export async function importChats(text) {
  const known = await loadChats(), wording = (chat) => JSON.stringify([chat.updated, chat.messages]);
  const held = new Set(known.map(wording)), ids = new Set(known.map((chat) => chat.id));
  const fresh = chatsIn(text).filter((chat) => !held.has(wording(chat)));
  for (const chat of fresh) {
    if (!chat.id || ids.has(chat.id)) chat.id = newChat().id;
    ids.add(chat.id);
    await saveChat(chat);
  }
  return fresh.length;
}
