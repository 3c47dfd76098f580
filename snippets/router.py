"""Route a request to the specialist that suits it, each with only the tools that it needs."""

import statistics
from typing import Literal


def summarise(numbers: list[float], how: Literal["sum", "mean", "median"]) -> float:
    """Do exact arithmetic on a list of numbers."""
    return {"sum": sum, "mean": statistics.mean, "median": statistics.median}[how](numbers)


SPECIALISTS = {
    "files": (
        "Answer questions about this folder's files. Read before you answer.",
        ["files__list_files", "files__search_files", "files__read_file"],
    ),
    "numbers": ("Answer questions of arithmetic. Use the tool, never your head.", [summarise]),
    "writing": ("Draft, rewrite or translate text.", []),
}


def main(request: str):
    menu = "\n".join(f"{name}: {job}" for name, (job, _) in SPECIALISTS.items())
    chosen = call_llm(request, system=f"Choose who should take this.\n{menu}", schema={"enum": list(SPECIALISTS)})
    job, tools = SPECIALISTS[chosen]
    return {"specialist": chosen, "answer": call_llm(request, system=job, tools=tools)}
