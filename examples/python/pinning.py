"""Keeps a contract in a long chat, and shows what was cut. Add --langchain to use LangChain."""

import os
import sys
from typing import Any

from book import MODEL

CONTRACT = "The contract: " + "The tenant waters the garden, and the owner mends the roof. " * 20


def ask_openai(messages: list[Any], keep: str) -> tuple[str, str]:
    from openai import OpenAI

    completions = OpenAI().chat.completions.with_raw_response
    response = completions.create(model=MODEL, messages=messages, extra_headers={"x-trimtab-keep": keep})
    return response.parse().choices[0].message.content or "", response.headers.get("x-trimtab-cut", "nothing")


def ask_langchain(messages: list[Any], keep: str) -> tuple[str, str]:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, base_url=os.environ["OPENAI_BASE_URL"], include_response_headers=True)
    reply = model.invoke(messages, extra_headers={"x-trimtab-keep": keep})
    return reply.text, reply.response_metadata["headers"].get("x-trimtab-cut", "nothing")


ask = ask_langchain if "--langchain" in sys.argv else ask_openai
messages: list[Any] = []
pins: list[str] = []
for turn in range(30):
    if turn == 4:
        pins.append(str(len(messages)))
    text = CONTRACT if turn == 4 else f"Day {turn}. " + "It rained, and we talked of this and that. " * (turn + 30)
    messages.append({"role": "user", "content": text})
    answer, cut = ask(messages, ",".join(pins))
    messages.append({"role": "assistant", "content": answer})
print(f"Pinned: {','.join(pins)}. Cut: {cut}")
