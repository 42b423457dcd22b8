"""A tool loop on Anthropic's Messages API. Nothing in it knows of trimtab. Add --stream to stream."""

import sys
from typing import Any

from anthropic import Anthropic
from book import MODEL, TASK, read_page

client = Anthropic()
messages: list[Any] = [{"role": "user", "content": TASK}]
tools: list[Any] = [{"name": "read_page", "input_schema": {"type": "object"}}]


def ask() -> Any:
    if "--stream" not in sys.argv:
        return client.messages.create(model=MODEL, max_tokens=500, messages=messages, tools=tools)
    with client.messages.stream(model=MODEL, max_tokens=500, messages=messages, tools=tools) as stream:
        return stream.get_final_message()


while (reply := ask()).stop_reason == "tool_use":
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": read_page()} for call in calls]
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
print(reply.content[-1].text)
