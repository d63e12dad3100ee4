"""A Chat Completions server on loopback whose verdicts a function of the test decides."""

import json
from contextlib import contextmanager

from stand_in import completion, serve


@contextmanager
def scripted_judge(choose):
    """Yields a base URL. Any rubric passes; `choose(prompt, labels)` gives a classifier's label."""

    def answer(_path, _headers, body):
        request = json.loads(body)

        def value(schema):
            if "enum" in schema:
                return choose(request["messages"][-1]["content"], schema["enum"])
            return {"string": "It is so.", "boolean": True, "number": 1.0}[schema["type"]]

        wanted = request["response_format"]["json_schema"]["schema"]["properties"]
        return completion({key: value(schema) for key, schema in wanted.items()})

    with serve(answer) as url:
        yield f"{url}/v1"
