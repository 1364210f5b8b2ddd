"""One turn, served in three languages, is one trace."""

from contextlib import ExitStack

from support.mock_anthropic import message, result_text, tool_use
from support.programs import LANGUAGES, CallerProgram, WorkerProgram
from support.server import Server


def test_three_workers_make_one_trace(language, multiplex, collector):
    with ExitStack() as stack:
        server = stack.enter_context(Server(env=collector.grpc_env))
        env = dict.fromkeys(LANGUAGES, server.env | collector.http_env)
        env["rust"] = server.env | collector.grpc_env
        workers = [stack.enter_context(WorkerProgram(name, env[name])) for name in LANGUAGES]
        caller = stack.enter_context(CallerProgram(language, env[language], multiplex))
        tools = [f"span_{name}" for name in LANGUAGES]
        caller.do(tools=tools)
        answer = caller.do(turn=message(*map(tool_use, tools)), span="agent")
        assert [result_text(block) for block in answer["messages"][0]["content"]] == LANGUAGES

        assert caller.finish() == 0
        for process in (*workers, server):
            process.terminate()
            assert process.wait() == 0

    for name in LANGUAGES:
        *path, root = collector.ancestry(collector.span(f"work {name}"))
        assert root is collector.span("agent")
        assert f"execute_tool span_{name}" in [span.name for span in path]
