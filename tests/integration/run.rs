//! `evalcol run` as someone first tries it.

use evalcol::otlp::Signal;
use serde_json::json;

use crate::support::{Evalcol, wait_until};

#[test]
fn with_no_exporter_scores_are_shown_on_the_console() {
    let directory = tempfile::tempdir().unwrap();
    let only_a_receiver = "grep receivers ports.yaml >kept; mv kept ports.yaml; exec >console";
    let config = "assembler: {quiet: 10ms}\nevaluators: [MaxDuration: 1s]";
    let evalcol = Evalcol::start_after(only_a_receiver, directory.path(), config);
    let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": [
        {"traceId": "0000000000000000000000000000000a", "spanId": "000000000000000b",
         "startTimeUnixNano": "1000", "endTimeUnixNano": "2000"}]}]}]});
    evalcol.export_json(Signal::Traces, &request);
    wait_until("the score", || {
        let console = std::fs::read(directory.path().join("console")).unwrap();
        String::from_utf8_lossy(&console).contains("✓ MaxDuration")
    });
}
