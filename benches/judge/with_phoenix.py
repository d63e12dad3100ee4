"""Prints the seconds that Phoenix takes to classify some cases.

Usage: with_phoenix.py BASE_URL CASES CONCURRENCY PROMPT
"""

import asyncio
import sys
import time

import pandas  # type: ignore[import-untyped]
from phoenix.evals import LLM, ClassificationEvaluator, async_evaluate_dataframe


async def seconds(base_url: str, cases: int, concurrency: int, prompt: str) -> float:
    # By default Phoenix limits itself to 5 requests a second at first, which would decide the result.
    llm = LLM(
        provider="openai",
        model="judge",
        base_url=base_url,
        api_key="unused",
        initial_per_second_request_rate=100_000,
    )
    evaluator = ClassificationEvaluator(
        name="right", llm=llm, prompt_template=prompt, choices={"right": 1.0, "wrong": 0.0}
    )
    rows = [{"input": f"What is twice {n}?", "output": f"It is {2 * n}."} for n in range(cases)]
    frame = pandas.DataFrame(rows)

    start = time.perf_counter()
    results = await async_evaluate_dataframe(
        frame, [evaluator], concurrency=concurrency, hide_tqdm_bar=True
    )
    elapsed = time.perf_counter() - start
    if (verdicts := results["right_score"].count()) != cases:
        sys.exit(f"Phoenix gave {verdicts} verdicts for {cases} cases")
    return elapsed


if __name__ == "__main__":
    url, count, at_once, template = sys.argv[1:]
    print(asyncio.run(seconds(url, int(count), int(at_once), template)))
