// A model's Markdown as DOM nodes, from markdown-it's tokens. HTML stays text, a picture becomes a
// link, and a link must lead to http, https or mailto.
import { button, copy, element } from "./common.js";

const { markdownit, katex, hljs } = window;
const MOST_COLOURED = 30000; // characters of code; more would stall a page that streams

const parser = markdownit({ html: false, linkify: true, breaks: true });
parser.linkify.set({ fuzzyLink: false }); // setup.py is a file and no address
parser.validateLink = (address) => /^(https?:\/\/|mailto:)/i.test(address);
parser.normalizeLink = parser.normalizeLinkText = (address) => address; // the browser does that
hljs.configure({ hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true });

// ---- Maths. Single dollars must touch their formula and no word, so that prices stay prices.

const INLINE_MATHS = [
  [/\$\$([^`]{1,4000}?)\$\$/y, true],
  [/\\\[([^`]{1,4000}?)\\\]/y, true],
  [/\\\(([^`]{1,1000}?)\\\)/y, false],
  [/(?<!\w)\$(?![\s$])((?:\\[^]|[^\\$`\n]){1,1000})(?<!\s)\$(?!\w)/y, false],
];

parser.inline.ruler.before("escape", "maths", (state, silent) => {
  for (const [pattern, block] of INLINE_MATHS) {
    pattern.lastIndex = state.pos;
    const match = pattern.exec(state.src);
    if (!match || pattern.lastIndex > state.posMax) continue;
    if (!silent) Object.assign(state.push("maths", "", 0), { content: match[1], block });
    state.pos = pattern.lastIndex;
    return true;
  }
  return false;
});

// A formula of several lines, any of which might otherwise start a list or end a heading.
parser.block.ruler.before("fence", "maths", (state, first, end, silent) => {
  const line = (n) => state.src.slice(state.bMarks[n] + state.tShift[n], state.eMarks[n]).trimEnd();
  const closer = { "$$": "$$", "\\[": "\\]" }[line(first).slice(0, 2)];
  if (!closer || line(first).includes(closer, 2)) return false;
  let last = first + 1;
  while (last < end && line(last) && !line(last).includes(closer)) last++;
  if (last === end || !line(last).endsWith(closer)) return false;
  if (silent) return true;
  const content = state.getLines(first, last + 1, state.blkIndent, false).trim().slice(2, -2);
  Object.assign(state.push("maths", "", 0), { content, block: true });
  state.line = last + 1;
  return true;
}, { alt: ["paragraph", "list"] });

function maths({ content, block }) {
  const node = element("span");
  try {
    katex.render(content, node, { displayMode: block, strict: false, trust: false, maxSize: 20 });
    return node;
  } catch (error) {
    return element("code", { title: error.message }, content);
  }
}

// ---- Tokens to nodes

function codeBlock({ content, info }) {
  const language = info.trim().split(/\s/)[0], text = content.replace(/\n$/, "");
  const code = element("code", {}, text);
  if (hljs.getLanguage(language) && text.length <= MOST_COLOURED) {
    code.innerHTML = hljs.highlight(language, text, true).value; // escaped, with spans around it
  }
  return element("figure", {},
    element("figcaption", { className: "actions" }, element("span", {}, language),
      button("Copy", () => copy(text), { ariaLabel: "Copy the code" })),
    element("pre", {}, code));
}

const link = (href, ...children) =>
  element("a", { href, target: "_blank", rel: "noopener noreferrer" }, ...children);

// Any other token with no closing one is text.
const LEAVES = {
  inline: (token) => nodesOf(token.children),
  code_inline: (token) => element("code", {}, token.content),
  code_block: codeBlock,
  fence: codeBlock,
  softbreak: () => element("br"),
  hardbreak: () => element("br"),
  hr: () => element("hr"),
  image: (token) => link(token.attrGet("src"), token.content || token.attrGet("src")),
  maths,
};

function container(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const node = element(token.hidden ? "span" : token.tag);
  if (token.attrGet("start") !== null) node.start = token.attrGet("start");
  if (token.attrGet("style")) node.style.cssText = token.attrGet("style"); // a column's alignment
  return node;
}

function nodesOf(tokens) {
  const open = [document.createDocumentFragment()];
  for (const token of tokens) {
    if (token.nesting < 0) {
      open.pop();
      continue;
    }
    const node = token.nesting ? container(token) : LEAVES[token.type]?.(token) ?? token.content;
    open.at(-1).append(node);
    if (token.nesting) open.push(node);
  }
  return open[0];
}

function blocksOf(text) {
  const blocks = [];
  for (const token of parser.parse(text, {})) {
    if (!token.level && token.nesting >= 0) blocks.push([]);
    blocks.at(-1).push(token);
  }
  return blocks;
}

// Makes `target` show `text`. Blocks that it already shows stay, with any selection in them, so a
// growing reply costs only its last block.
export function showMarkdown(target, text) {
  const blocks = blocksOf(text);
  blocks.forEach((tokens, i) => {
    const source = JSON.stringify(tokens), old = target.children[i];
    if (old?.source === source) return;
    const node = Object.assign(nodesOf(tokens).firstChild, { source });
    if (old) old.replaceWith(node);
    else target.append(node);
  });
  while (target.children.length > blocks.length) target.lastChild.remove();
}
