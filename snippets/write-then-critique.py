"""Write a text, have a critic review it, and revise until the critic approves or the rounds run out."""


def verdict(approved: bool, problems: list[str]) -> dict:
    """Give your verdict on the draft."""
    return {"approved": approved, "problems": problems}


def main(task: str, rounds: int = 3):
    if rounds < 1:
        raise ValueError("rounds must be at least 1")
    messages = [{"role": "user", "content": task}]
    for number in range(1, rounds + 1):
        draft = call_llm(messages, system="Reply with the text alone.")
        review = call_llm(
            f"Task: {task}\n\nDraft:\n{draft}",
            system="You are a strict critic. Approve only a draft that needs no change.",
            tools=[verdict],
            stop_on="verdict",
        )
        if review["approved"] or number == rounds:
            break
        fixes = "Revise it to fix these:\n" + "\n".join(review["problems"])
        messages += [{"role": "assistant", "content": draft}, {"role": "user", "content": fixes}]
    return {"text": draft, "rounds": number, **review}
