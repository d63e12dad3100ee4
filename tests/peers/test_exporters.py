"""The OTLP exporters against the limits and refusals of a real Collector."""

import json
import subprocess
import urllib.request

import pytest

from harness import DEADLINE_SECONDS, EVALCOL, wait_for

MEGABYTE = 1_000_000


def span(number, padding=0, **fields):
    padded = {"key": "padding", "value": {"stringValue": "x" * padding}}
    ids = {"traceId": f"{1:032x}", "spanId": f"{number:016x}"}
    parent = {"parentSpanId": f"{1:016x}"} if number > 1 else {}
    return ids | parent | {"name": f"span {number}", "attributes": [padded]} | fields


def send(evalcol, spans):
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()
    url = f"http://{evalcol.address['http']}/v1/traces"
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    urllib.request.urlopen(request, timeout=DEADLINE_SECONDS).close()


def settle(evalcol, count):
    """Waits until `count` spans are accounted for, and returns how many were exported."""

    def total(fate):
        return evalcol.metric(f"evalcol_spans_{fate}_total")

    wait_for(lambda: total("exported") + total("set_aside") == count, "every span to be counted")
    return total("exported")


@pytest.mark.parametrize("compression", ["gzip", "none"])
@pytest.mark.parametrize(("transport", "limit"), [("grpc", 5), ("http", 21)])
def test_a_request_over_the_limit_is_split(
    start_collector, start_evalcol, transport, limit, compression
):
    collector = start_collector()
    unlimited = {"batch": {"sizer": "bytes", "max_size": 0}}
    exporter = collector.exporter(transport, compression=compression, sending_queue=unlimited)
    evalcol = start_evalcol(exporters=exporter)
    fitting = [span(number, limit * MEGABYTE // 3) for number in (1, 2, 3)]
    send(evalcol, [*fitting, span(4, limit * MEGABYTE)])

    assert settle(evalcol, 4) == 3
    assert evalcol.metric("evalcol_spans_set_aside_total", reason="too_large") == 1
    collector.stop()
    assert sorted(got["name"] for got in collector.spans()) == [sent["name"] for sent in fitting]


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_a_malformed_id_costs_only_its_span(start_collector, start_evalcol, transport):
    collector = start_collector()
    evalcol = start_evalcol(exporters=collector.exporter(transport))
    bad_link = {"links": [{"traceId": "abcd", "spanId": "abcd"}]}
    send(evalcol, [span(1), span(2, spanId="abcd"), span(3), span(4, **bad_link)])

    assert settle(evalcol, 4) == 2
    wait_for(lambda: "set aside" in evalcol.log(), "the refusal to be logged")
    collector.stop()
    assert sorted(got["name"] for got in collector.spans()) == ["span 1", "span 3"]


def test_the_collector_reads_every_compression(start_collector, start_evalcol):
    collector = start_collector()
    over_http = ["zstd", "snappy", "x-snappy-framed", "zlib", "deflate", "lz4"]
    exporters = {
        f"{kind}/{compression}": settings
        for transport, compressions in [("grpc", ["zstd", "snappy"]), ("http", over_http)]
        for compression in compressions
        for kind, settings in collector.exporter(transport, compression=compression).items()
    }
    evalcol = start_evalcol(exporters=exporters)
    send(evalcol, [span(1, 200_000)])

    assert settle(evalcol, len(exporters)) == len(exporters)
    collector.stop()
    assert [got["name"] for got in collector.spans()] == ["span 1"] * len(exporters)


def test_every_file_format_is_read_again(start_evalcol, tmp_path):
    forms = [{}, {"format": "proto"}]
    forms += [form | {"compression": "zstd"} for form in forms]
    exporters = {
        f"file/{n}": form | {"path": str(tmp_path / "new" / str(n)), "create_directory": True}
        for n, form in enumerate(forms)
    }
    evalcol = start_evalcol(exporters=exporters)
    send(evalcol, [span(1), span(2)])
    assert settle(evalcol, 8) == 8

    files = [tmp_path / "new" / str(n) for n in range(4)]
    for path in files:
        case = json.loads(subprocess.check_output([EVALCOL, "inspect", "--json", path]))
        assert len(case["spans"]) == 2
    json_line, *framed = (path.read_bytes() for path in files)
    assert json_line.startswith(b"{")
    assert all(int.from_bytes(content[:4]) == len(content) - 4 for content in framed)
    assert [content[4] for content in framed] == [0x0A, 0x28, 0x28]
