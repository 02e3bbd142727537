// One message on the screen, with its buttons. `act` has what those do, from chat.js.
import { button, copy, element } from "./common.js";
import { showMarkdown } from "./render.js";
import { childrenOf } from "./store.js";

// Enter submits, and Shift-Enter starts a line. A touch screen has no Shift, so there Enter does that.
export function submitOnEnter(field, submit) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(hover: none)").matches) return;
    event.preventDefault();
    submit();
  });
}

function versions(chat, index, act) {
  const all = childrenOf(chat, chat.messages[index].parent), place = all.indexOf(index);
  const step = (label, ariaLabel, by) =>
    button(label, () => act.choose(all.at((place + by) % all.length), ariaLabel), { ariaLabel });
  if (all.length < 2) return [];
  return [step("‹", "Earlier version", -1), element("span", {}, `${place + 1}/${all.length}`), step("›", "Later version", 1)];
}

function edit(node, message, save) {
  const field = element("textarea", { value: message.content, ariaLabel: "Edit the message", rows: 4 });
  const cancel = () => {
    editor.replaceWith(node);
    node.querySelector(".edit").focus();
  };
  const submit = () => (field.value.trim() || message.files?.length) && save(field.value);
  const editor = element("div", { className: "editor" }, field,
    button(message.role === "user" ? "Send" : "Save", submit, { className: "main" }), button("Cancel", cancel));
  editor.addEventListener("keydown", (event) => event.key === "Escape" && cancel());
  submitOnEnter(field, submit);
  node.replaceWith(editor);
  field.focus();
}

const folded = (title, body) => element("details", {}, element("summary", {}, title), body);

function userParts({ content, files = [] }) {
  const attached = files.map(({ name, text, picture }) =>
    picture ? element("img", { src: picture, alt: name }) : folded(name, element("div", {}, text)));
  return [element("div", { className: "bubble" }, attached, content)];
}

// The parts, and a function that brings them up to date.
function replyParts(message, isLive) {
  const thinking = element("div"), answer = element("div", { className: "answer" });
  const thought = folded("Thinking", thinking);
  const note = element("p", { className: message.failed ? "note failed" : "note" });
  const update = () => {
    const { content, reasoning_content = "", unfinished } = message;
    const progress = content ? "" : reasoning_content ? "Thinking…" : "Reading…";
    thought.hidden = !reasoning_content;
    if (thinking.textContent !== reasoning_content) thinking.textContent = reasoning_content;
    showMarkdown(answer, content);
    note.textContent = isLive ? progress : message.note || (unfinished ? "Interrupted" : "");
  };
  update();
  return [[thought, answer, note], update];
}

// A reply's node has `update`, for when the message has grown.
export function messageNode(chat, index, isLive, act) {
  const message = chat.messages[index], isUser = message.role === "user";
  const [parts, update] = isUser ? [userParts(message)] : replyParts(message, isLive);
  const mayGoOn = message.unfinished && message.content && index === chat.leaf;
  const actions = element("div", { className: "actions", hidden: isLive },
    versions(chat, index, act),
    message.content && button("Copy", () => copy(message.content)),
    button("Edit", () => edit(node, message, (text) => act.edit(index, text)), { className: "edit" }),
    !isUser && button("Regenerate", () => act.regenerate(index)),
    mayGoOn && button("Continue", act.goOn));
  const ariaLabel = isUser ? "You" : "The model";
  const node = element("article", { className: message.role, ariaLabel, ariaBusy: isLive, update }, parts, actions);
  return node;
}
