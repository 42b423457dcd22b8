// A tool loop on Anthropic's Messages API. Nothing in it knows of trimtab. Add --stream to stream.

import Anthropic from "@anthropic-ai/sdk";
import { model, readPage, TASK } from "./book.js";

const { messages } = new Anthropic();

/** @type {Anthropic.MessageCreateParamsNonStreaming} */
const request = {
  model,
  max_tokens: 500,
  messages: [{ role: "user", content: TASK }],
  tools: [{ name: "read_page", input_schema: { type: "object" } }],
};

for (;;) {
  const reply = await (process.argv.includes("--stream")
    ? messages.stream(request).finalMessage()
    : messages.create(request));
  const calls = reply.content.filter((block) => block.type === "tool_use");
  if (calls.length === 0) {
    console.log(reply.content.map((block) => ("text" in block ? block.text : "")).join(""));
    break;
  }
  request.messages.push(
    { role: "assistant", content: reply.content },
    { role: "user", content: calls.map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: readPage() })) },
  );
}
