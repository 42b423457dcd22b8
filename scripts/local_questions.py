"""Asks a model LoCoMo's single-hop questions, with recall and without. Arguments: its URL, and questions.jsonl.gz."""

import gzip
import json
import re
import sys
from typing import Any

from local_proxy import proxy
from openai import OpenAI

QUESTIONS_A_CHAT = 12
SINGLE_HOP = "category_4"
SYSTEM = {"role": "system", "content": "Answer questions about this conversation in a few words."}


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower())) - {"a", "an", "the", "and", "of", "to", "in"}


def right_answers(url: str, chat: Any) -> list[bool]:
    """An answer is right if it has at least half of the words of the data set's."""
    client = OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    history = [SYSTEM, *chat["messages"][: -1 if chat["messages"][-1]["role"] == "user" else None]]
    questions = [it for it in chat["questions"] if it["kind"] == SINGLE_HOP]
    marks = []
    for question in questions[:: len(questions) // QUESTIONS_A_CHAT][:QUESTIONS_A_CHAT]:
        messages: Any = [*history, {"role": "user", "content": question["question"]}]
        reply = client.chat.completions.create(model="smol", messages=messages, max_tokens=40, temperature=0)
        wanted = words(str(question["answer"]))
        marks.append(2 * len(wanted & words(reply.choices[0].message.content or "")) >= len(wanted))
    return marks


def main() -> None:
    server, path = sys.argv[1:]
    with gzip.open(path, "rt") as lines:
        chats = [it for it in map(json.loads, lines) if it["id"].lower().startswith("locomo")]
    for flags in ([], ["--recall", "0"]):
        with proxy(server, *flags) as url:
            marks = [mark for chat in chats for mark in right_answers(url, chat)]
        print(f"{' '.join(flags) or 'defaults'}: {sum(marks)} of {len(marks)} right", flush=True)


if __name__ == "__main__":
    main()
