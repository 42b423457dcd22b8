"""A tool loop on OpenAI's Agents SDK (pip install openai-agents). Add --stream to stream."""

import asyncio
import sys

from agents import Agent, Runner, function_tool, set_tracing_disabled
from book import MODEL, PAGES, TASK, read_page


async def main() -> None:
    # Traces would go straight to OpenAI, whatever the base URL.
    set_tracing_disabled(True)
    agent = Agent(name="Reader", instructions="Be brief.", model=MODEL, tools=[function_tool(read_page)])
    if "--stream" in sys.argv:
        run = Runner.run_streamed(agent, TASK, max_turns=PAGES + 5)
        async for _ in run.stream_events():
            pass
        print(run.final_output)
    else:
        print((await Runner.run(agent, TASK, max_turns=PAGES + 5)).final_output)


asyncio.run(main())
