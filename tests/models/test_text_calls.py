import json
import random

import pytest

from codexmcp.models.messages import ToolDefinition
from codexmcp.models.text_calls import TextCalls

PROPERTIES = {"code": {"type": "string"}, "args": {"type": "object"}, "limit": {"type": "integer"}}
TOOLS = [ToolDefinition("run", "Runs.", {"type": "object", "properties": PROPERTIES})]
BARE = '{"name": "run", "parameters": {"code": "1"}}'
TAGGED = f"<tool_call>\n{BARE}\n</tool_call>"
ONE = [{"code": "1"}]


def sift(pieces, tools=TOOLS):
    sifter = TextCalls(tools)
    shown = "".join(map(sifter.feed, pieces))
    rest, calls = sifter.finish(wanted=True)
    assert shown + rest == sifter.text
    return sifter.text, [(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize("split", [list, lambda text: [text]])
@pytest.mark.parametrize(
    ("prose", "written", "arguments"),
    [
        ("", BARE, ONE),
        ("\n ", BARE + "\n", ONE),
        ("", '{"arguments": "{\\"code\\": \\"1\\"}", "name": "run"}', ONE),
        ("", f'{{"type": "function", "function": {BARE}}}', ONE),
        ("", f"<|python_tag|>{BARE}; {BARE}", ONE * 2),
        ("", f"[TOOL_CALLS][{BARE}, {BARE}]", ONE * 2),
        ("", '{"name": "run", "arguments": {"code": "a\nb"}}', [{"code": "a\nb"}]),
        ("<think>I could say <tool_call>.</think>\n", BARE, ONE),
        ("", f"{TAGGED}\n{TAGGED}", ONE * 2),
        ("", f"<tool_call>{BARE}", ONE),
        ("Is 1 < 2? Let me check:\n\n", TAGGED, ONE),
        ("I'll check.", TAGGED, ONE),
        ("```python\n1\n```\nRunning it.\n", TAGGED, ONE),
        ("", '<tool_call>{"name":"run","arguments":{"code":"</tool_call>"}}</tool_call>', [{"code": "</tool_call>"}]),
        (
            "",
            "<tool_call>\n<function=run>\n<parameter=code>\n  12\n\n</parameter>\n<parameter=limit>\n12\n</parameter>\n"
            '<parameter=args>{"a": true}</parameter>\n</function>\n</tool_call>',
            [{"code": "  12\n", "limit": 12, "args": {"a": True}}],
        ),
        ("", '<function=run>{"code": "1"}</function>', ONE),
    ],
)
def test_the_models_own_calls(prose, written, arguments, split):
    text, calls = sift(split(prose + written))
    assert (text, [json.loads(given) for _, given in calls]) == (prose, arguments)


@pytest.mark.parametrize("split", [list, lambda text: [text]])
@pytest.mark.parametrize(
    "text",
    [
        BARE.replace("run", "erase"),
        TAGGED.replace("run", "erase"),
        f"{TAGGED.replace('run', 'erase')}\n{TAGGED}",
        f"You can call it with {BARE}",
        f"A call is JSON.\n{BARE}",
        f"{BARE} is how it is called.",
        f"```json\n{BARE}\n```",
        f"```\n{TAGGED}",
        f"Write `{TAGGED}",
        f"> {TAGGED}",
        f"Calls are tagged.\n\n    {TAGGED}",
        f"For example:\n{TAGGED}",
        f"The file says:\n\n{TAGGED}",
        f'It said "Stop.{TAGGED}',
        f"{TAGGED}\nThat is what a call looks like.",
        f"{TAGGED}\nThat was one, and here is another.\n{TAGGED}",
        f"<think>\n{TAGGED}",
        '{"name": "run"}',
        '{"name": "run", "description": "Runs.", "parameters": {}}',
        json.dumps({"name": "run", "parameters": TOOLS[0].parameters}),
        BARE[:-3],
        "<tool_call><function=run><parameter=code>erase(",
        "[" * 2000,
    ],
)
def test_quotations_and_fragments_stay_text(text, split):
    assert sift(split(text)) == (text, [])


def test_broken_arguments_within_tags_are_a_call_for_the_model_to_repair():
    assert sift(['<tool_call>{"name": "run", "arguments": {"code": "1</tool_call>']) == ("", [("run", '{"code": "1')])


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("Plain words", ""),
        ("a <b", ""),
        ('{"total": 1', ""),
        ('{"name": "Ada', ""),
        ("[a link", ""),
        ("Use `<tool_call>", ""),
        ("Fine.\n<tool", "<tool"),
        ('{"name": "ru', '{"name": "ru'),
    ],
)
def test_only_what_could_be_a_call_is_held_back(text, held):
    assert TextCalls(TOOLS).feed(text) + held == text


def test_nothing_is_held_when_no_tool_is_offered():
    assert TextCalls([]).feed(BARE) == BARE


def test_fuzzed_text_is_never_lost_and_its_pieces_make_no_difference():
    parts = [BARE, TAGGED, "<tool_call>", "</tool_call>", "<function=run>", "</function>", "<parameter=code>"]
    parts += ["</parameter>", "<think>", "</think>", "```", "\n", "\n", " ", "Sure.", "For example:", "<|python_tag|>"]
    parts += ['{"name": "run", "arguments":', '{"name": "other", "arguments": {}}', *'{}[]<>`";,\\é', "[TOOL_CALLS]"]
    chance, with_calls = random.Random(11), 0
    for _ in range(6000):
        text = "".join(chance.choices(parts, k=chance.randint(1, 6)))
        cuts = sorted(chance.choices(range(len(text)), k=chance.randint(1, 30)))
        prose, calls = sift([text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)])
        assert (prose, calls) == sift([text]), text
        assert text.startswith(prose) if calls else prose == text
        assert all(name == "run" for name, _ in calls)
        with_calls += bool(calls)
    assert with_calls > 100
