"""A tool loop on the Responses API, with the history kept here. Add --stream to stream."""

import sys
from typing import Any

from book import MODEL, TASK, read_page
from openai import OpenAI

client = OpenAI()
items: list[Any] = [{"role": "user", "content": TASK}]
tools: list[Any] = [{"type": "function", "name": "read_page"}]


def ask() -> Any:
    if "--stream" not in sys.argv:
        return client.responses.create(model=MODEL, input=items, tools=tools)
    events = client.responses.create(model=MODEL, input=items, tools=tools, stream=True)
    return next(event.response for event in events if event.type == "response.completed")


while True:
    response = ask()
    items += response.output
    calls = [item for item in response.output if item.type == "function_call"]
    if not calls:
        break
    for call in calls:
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": read_page()})
print(response.output_text)
