"""A tool loop on Ollama's own API. Nothing in it knows of trimtab. Add --stream to stream."""

import sys

from book import MODEL, TASK, read_page
from ollama import Message, chat

OPTIONS = {"num_ctx": 4096}
messages = [Message(role="user", content=TASK)]


def ask() -> Message:
    if "--stream" not in sys.argv:
        return chat(MODEL, messages, tools=[read_page], options=OPTIONS).message
    parts = [part.message for part in chat(MODEL, messages, tools=[read_page], options=OPTIONS, stream=True)]
    calls = [call for part in parts for call in part.tool_calls or []]
    return Message(role="assistant", content="".join(part.content or "" for part in parts), tool_calls=calls)


while (reply := ask()).tool_calls:
    messages.append(reply)
    messages += [Message(role="tool", tool_name=call.function.name, content=read_page()) for call in reply.tool_calls]
print(reply.content)
