// One reply, streamed from /v1/chat/completions into a message.
import { request } from "./common.js";
import { SAMPLING } from "./store.js";

// A fence longer than any run of backticks in the file.
function quoted({ name, text }) {
  const longest = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${name}:\n${fence}\n${text.replace(/\n$/, "")}\n${fence}\n\n`;
}

function contentOf(content, files) {
  const text = files.filter(({ picture }) => !picture).map(quoted).join("") + content;
  const pictures = files.flatMap(({ picture }) => (picture ? [{ type: "image_url", image_url: { url: picture } }] : []));
  return pictures.length ? [...pictures, { type: "text", text }] : text;
}

function bodyOf({ system, ...settings }, branch, choices) {
  const messages = branch
    .filter(({ role, content }) => role === "user" || content)
    .map(({ role, content, reasoning_content, files = [] }) =>
      ({ role, content: contentOf(content, files), reasoning_content }));
  return JSON.stringify({
    ...Object.fromEntries(SAMPLING.map((name) => [name, settings[name]])),
    ...choices,
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    continue_final_message: branch.at(-1).content !== "",
    stream: true,
    stream_options: { include_usage: true },
  });
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      yield JSON.parse(line.slice("data: ".length));
    }
  }
  throw new Error("the connection broke");
}

function summary(usage, seconds, finish) {
  const rate = (usage.completion_tokens - 1) / seconds;
  return [
    `${usage.completion_tokens} tokens${seconds > 0.05 ? `, ${rate.toFixed(1)} a second` : ""}`,
    `${usage.prompt_tokens_details.cached_tokens} of ${usage.prompt_tokens} prompt tokens cached`,
    ...(finish === "length" ? ["cut short by a limit or a full context"] : []),
  ].join(" · ");
}

// Writes the last message of `branch`, going on from any content that it has. `choices` are further
// fields of the request. It never fails: the message says what happened.
export async function writeReply(settings, branch, choices, signal, onGrowth) {
  const reply = branch.at(-1), body = bodyOf(settings, branch, choices);
  let first, finish;
  Object.assign(reply, { note: "", unfinished: true, failed: false });
  try {
    const response = await request("v1/chat/completions", { method: "POST", body, signal });
    for await (const { error, usage, choices: [choice] = [] } of eventsOf(response)) {
      if (error) throw new Error(error.message);
      const { content, reasoning_content } = choice?.delta ?? {};
      reply.content += content ?? "";
      reply.reasoning_content += reasoning_content ?? "";
      finish ??= choice?.finish_reason;
      if (content || reasoning_content) first ??= performance.now();
      if (usage) reply.note = summary(usage, (performance.now() - first) / 1000, finish);
      onGrowth();
    }
    reply.unfinished = finish === "length";
  } catch (error) {
    reply.failed = !signal.aborted;
    reply.note = reply.failed ? `Failed: ${error.message}` : "Stopped";
  }
}
