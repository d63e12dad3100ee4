"""Evaluators written for Pydantic Evals and for Phoenix, served to evalcol with no change.

    python my_evaluators.py [HTTP_ADDRESS [GRPC_ADDRESS]]
"""

import re
import sys
from dataclasses import dataclass

from evalcol_server import serve
from phoenix.evals import create_evaluator
from phoenix.evals.metrics import MatchesRegex, exact_match
from pydantic_evals.evaluators import EvaluationReason, Evaluator, EvaluatorContext


@dataclass
class RefundPolicy(Evaluator):
    limit: int = 100

    def evaluate(self, ctx: EvaluatorContext) -> EvaluationReason:
        most = max(map(int, re.findall(r"\$(\d+)", str(ctx.output))), default=0)
        return EvaluationReason(most <= self.limit, f"offers ${most}; the limit is ${self.limit}")


@dataclass
class ToolUse(Evaluator):
    async def evaluate(self, ctx: EvaluatorContext) -> dict[str, bool | int]:
        calls = ctx.span_tree.find({"has_attribute_keys": ["gen_ai.tool.name"]})
        return {"used_tools": bool(calls), "tool_count": len(calls)}


@create_evaluator(name="brief")
def brief(output: str) -> bool:
    return len(output.split()) <= 50


EVALUATORS = {
    "RefundPolicy": RefundPolicy,
    "ToolUse": ToolUse,
    "Brief": brief,
    "PhoenixRegex": MatchesRegex,
    "PhoenixExactMatch": exact_match,
}

if __name__ == "__main__":
    serve(EVALUATORS, *sys.argv[1:] or ["localhost:8088"])
