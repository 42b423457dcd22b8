// A tool loop that reads a book far too long to fit. Nothing in it knows of trimtab.
// Add --stream to stream, and --responses to use the Responses API.

import OpenAI from "openai";
import { model, readPage, TASK } from "./book.js";

const client = new OpenAI();
const streams = process.argv.includes("--stream");

/** @returns {Promise<string | null>} */
async function withChatCompletions() {
  /** @type {Omit<OpenAI.ChatCompletionCreateParamsNonStreaming, "stream">} */
  const request = {
    model,
    messages: [{ role: "user", content: TASK }],
    tools: [{ type: "function", function: { name: "read_page" } }],
  };
  const { completions } = client.chat;
  for (;;) {
    const completion = await (streams
      ? completions.stream(request).finalChatCompletion()
      : completions.create(request));
    const reply = completion.choices[0].message;
    if (!reply.tool_calls?.length) return reply.content;
    request.messages.push(reply);
    for (const call of reply.tool_calls) {
      request.messages.push({ role: "tool", tool_call_id: call.id, content: readPage() });
    }
  }
}

/** @returns {Promise<string>} */
async function withResponses() {
  /** @type {any[]} */
  const input = [{ role: "user", content: TASK }];
  /** @type {OpenAI.Responses.Tool[]} */
  const tools = [{ type: "function", name: "read_page", parameters: null, strict: false }];
  for (;;) {
    const output = [];
    if (streams) {
      for await (const event of await client.responses.create({ model, input, tools, stream: true })) {
        if (event.type === "response.output_item.done") output.push(event.item);
      }
    } else {
      output.push(...(await client.responses.create({ model, input, tools })).output);
    }
    const calls = output.filter((item) => item.type === "function_call");
    const parts = output.flatMap((item) => (item.type === "message" ? item.content : []));
    if (calls.length === 0) return parts.map((part) => ("text" in part ? part.text : "")).join("");
    input.push(
      ...output,
      ...calls.map(({ call_id }) => ({ type: "function_call_output", call_id, output: readPage() })),
    );
  }
}

console.log(await (process.argv.includes("--responses") ? withResponses() : withChatCompletions()));
