//! The `phoenix` and `langfuse` exporters, and `eval --export`.

mod backfill;
mod outages;
mod records;
mod server;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use self::server::Server;

use crate::support::{CommandOutput, evalcol};

const RIGHT: &str = "evaluators: [{Equals: {value: good, evaluation_name: right}}]";
const ROOT: &str = "00000000000000aa";
const LANGFUSE_KEYS: &str = "public_key: pk-lf-1, secret_key: sk-lf-hunter2";

fn trace_id(number: u64) -> String {
    format!("{number:032x}")
}

fn attribute(key: &str, text: &str) -> Value {
    json!({"key": key, "value": {"stringValue": text}})
}

/// The root of a trace, which ends 2.5 s into 1970.
fn root(trace: u64, answer: &str) -> Value {
    json!({
        "traceId": trace_id(trace), "spanId": ROOT, "name": "agent",
        "startTimeUnixNano": "1000000000", "endTimeUnixNano": "2500000000",
        "attributes": [attribute("output.value", answer)],
    })
}

/// A line of OTLP/JSON.
fn spans(spans: impl IntoIterator<Item = Value>) -> String {
    let resource = json!({"attributes": [attribute("deployment.environment.name", "prod")]});
    let scopes = json!([{"spans": spans.into_iter().collect::<Vec<_>>()}]);
    format!("{}\n", json!({"resourceSpans": [{"resource": resource, "scopeSpans": scopes}]}))
}

/// A line with a `thumbs` event that has the fields of `ids`.
fn thumbs(mut ids: Value, user: &str) -> String {
    ids["eventName"] = json!("gen_ai.evaluation.result");
    ids["timeUnixNano"] = json!("9000000000");
    ids["attributes"] = json!([
        attribute("gen_ai.evaluation.name", "thumbs"),
        attribute("gen_ai.evaluation.score.label", "down"),
        attribute("user.id", user),
    ]);
    format!("{}\n", json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [ids]}]}]}))
}

/// A directory with a recording in `in.jsonl`.
struct Job(TempDir);

impl Job {
    fn new(recording: &str) -> Self {
        let job = Self(TempDir::new().unwrap());
        fs::write(job.0.path().join("in.jsonl"), recording).unwrap();
        job
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The exit status of a command with `config`, and all that it printed.
    fn run(&self, arguments: &str, config: &str, variables: &[(&str, &str)]) -> (i32, String) {
        fs::write(self.0.path().join("c.yaml"), config).unwrap();
        let mut command = evalcol(&self.0);
        command.args(arguments.split(' ')).args(["--config", "c.yaml"]);
        CommandOutput::run(command.envs(variables.iter().copied())).together()
    }

    fn try_export(&self, config: &str) -> (i32, String) {
        self.run("eval --export in.jsonl", config, &[])
    }

    #[track_caller]
    fn export(&self, config: &str) -> String {
        let (status, output) = self.try_export(config);
        assert_eq!(status, 0, "{output}");
        output
    }
}
