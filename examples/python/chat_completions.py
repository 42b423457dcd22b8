"""A tool loop on Chat Completions. Nothing in it knows of trimtab. Add --stream to stream."""

import sys
from typing import Any

from book import MODEL, TASK, read_page
from openai import OpenAI

client = OpenAI()
messages: list[Any] = [{"role": "user", "content": TASK}]
tools: list[Any] = [{"type": "function", "function": {"name": "read_page"}}]


def ask() -> Any:
    if "--stream" not in sys.argv:
        return client.chat.completions.create(model=MODEL, messages=messages, tools=tools)
    with client.chat.completions.stream(model=MODEL, messages=messages, tools=tools) as stream:
        return stream.get_final_completion()


while (reply := ask().choices[0].message).tool_calls:
    messages.append(reply)
    for call in reply.tool_calls:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": read_page()})
print(reply.content)
