"""A tool loop on LangChain (pip install langchain-openai), with no trim_messages in it."""

import os

from book import MODEL, TASK, read_page
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model=MODEL, base_url=os.environ["OPENAI_BASE_URL"]).bind_tools([read_page])
messages: list[BaseMessage] = [HumanMessage(TASK)]
while (reply := model.invoke(messages)).tool_calls:
    messages += [reply, *(ToolMessage(read_page(), tool_call_id=it["id"]) for it in reply.tool_calls)]
print(reply.content)
