"""LangGraph's ToolNode alone, without the cost of a graph around it."""

from contextlib import asynccontextmanager

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_mcp_adapters.tools import load_mcp_tools
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime

from .common import Setup, echo
from .mcp_http import open_session


def setup_with(tools) -> Setup:
    node = ToolNode(tools)
    # A graph would supply this.
    config = {"configurable": {"__pregel_runtime": Runtime()}}

    async def execute(calls):
        asked = [{"id": call["id"], "name": call["name"], "args": call["input"]} for call in calls]
        replies = await node.ainvoke([AIMessage("", tool_calls=asked)], config)
        return [reply.text for reply in replies]

    return Setup(execute)


@asynccontextmanager
async def in_process():
    yield setup_with([tool(echo)])


@asynccontextmanager
async def over_mcp():
    async with open_session() as session:
        yield setup_with(await load_mcp_tools(session))
