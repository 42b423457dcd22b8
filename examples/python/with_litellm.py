"""A tool loop on LiteLLM's SDK (pip install litellm)."""

import os
from typing import Any

from book import MODEL, TASK, read_page
from litellm import completion

messages: list[Any] = [{"role": "user", "content": TASK}]
tools = [{"type": "function", "function": {"name": "read_page"}}]
while True:
    response: Any = completion(f"openai/{MODEL}", messages, tools=tools, api_base=os.environ["OPENAI_BASE_URL"])
    reply = response.choices[0].message
    if not reply.tool_calls:
        break
    messages += [reply, *({"role": "tool", "tool_call_id": it.id, "content": read_page()} for it in reply.tool_calls)]
print(reply.content)
