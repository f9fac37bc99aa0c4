"""MCP works through a proxy that has no config file, up to the default limit."""

import json

TOOL_CALLS_PER_MINUTE = 20


def test_client_lists_tools(run):
    assert run("list") == [{"tools": ["advance", "count", "ending", "greet", "work"]}]


def test_progress_arrives_while_the_tool_runs(run):
    # The tool leaves a stage only once the client has seen it, so buffering would deadlock.
    assert run("progress") == [{"stages": [1, 2, 3], "text": "finished", "is_error": False}]


def test_answer_to_an_elicitation_reaches_the_tool(run):
    assert run("greet") == [{"text": "Hello, Ada", "is_error": False}]


def test_cancellation_reaches_the_tool(run):
    # The client asks how the tool ended while it is still connected, so leaving is not the cause.
    assert run("cancel") == [{"text": "cancelled", "is_error": False}]


def test_calls_run_up_to_the_limit_and_the_next_never_reaches_the_server(run):
    *admitted, refused = run(*["count"] * (TOOL_CALLS_PER_MINUTE + 1))
    [afterwards] = run("count")

    first = int(admitted[0]["text"])
    assert [*admitted, afterwards] == [
        {"text": str(first + calls), "is_error": False}
        for calls in range(TOOL_CALLS_PER_MINUTE + 1)
    ]
    assert refused.get("died_of") == 429 or "Rate limit exceeded" in json.dumps(refused)
