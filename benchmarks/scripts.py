"""What the scripted model says."""

import time

from tests.support.model import Call, Raw, call

__all__ = ["call", "execute", "relay", "take_steps"]


def execute(code):
    return call("execute_mcp_snippet", code=code)


def relay(first):
    """Replies with `first`, and then repeats the tool's result as its answer, so that the result can be checked."""

    def respond(body):
        last = body["messages"][-1]
        reply = str(last["content"]) if last["role"] == "tool" else first
        return reply if body.get("stream") else _unstreamed(reply)

    return respond


def _unstreamed(reply):
    is_call = isinstance(reply, Call)
    message = {"role": "assistant", "content": None if is_call else reply}
    if is_call:
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": vars(reply)}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if is_call else "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    about = {"id": "chat", "object": "chat.completion", "created": 1, "model": "scripted"}
    return Raw({**about, "choices": [choice], "usage": usage})


def take_steps(model, replies):
    """Scripts the replies, and gives a list that fills with the time of each request."""
    times = []

    def step(reply):
        return lambda body: times.append(time.perf_counter()) or reply

    model.requests.clear()
    model.script(*map(step, replies))
    return times
