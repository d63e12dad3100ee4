//! LLM judges, through the binary and against servers on loopback.

mod apis;
mod evaluators;
mod fairness;
mod leaks;
mod live;
mod providers;
mod recorded;
mod rotation;
mod server;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{CommandOutput, evalcol};

const KEY: &str = "sk-test-0123456789abcdef";

/// A directory in which commands run, with no environment but their own.
struct Project {
    directory: TempDir,
    environment: Vec<(&'static str, String)>,
}

impl Project {
    fn new(environment: Vec<(&'static str, String)>) -> Self {
        Self { directory: tempfile::tempdir().unwrap(), environment }
    }

    /// A project whose `openai` provider is `server`.
    fn with_openai(server: &server::Server) -> Self {
        Self::new((apis::OPENAI.environment)(&server.url))
    }

    fn run(&self, arguments: &str, config: &str) -> CommandOutput {
        std::fs::write(self.directory.path().join("config.yaml"), config).unwrap();
        let mut command = evalcol(&self.directory);
        command.args(arguments.split(' ')).args(["--config", "config.yaml"]);
        command.env("HOME", self.directory.path());
        command.env("EVALCOL_LOG", "trace").envs(self.environment.iter().cloned());
        let ran = CommandOutput::run(&mut command);
        let CommandOutput { stdout, stderr, .. } = &ran;
        assert!(
            !stdout.contains(KEY) && !stderr.contains(KEY),
            "the key leaked:\n{stdout}{stderr}"
        );
        ran
    }

    fn eval(&self, config: &str, traces: &Value) -> CommandOutput {
        std::fs::write(self.directory.path().join("traces.json"), traces.to_string()).unwrap();
        self.run("eval traces.json --scores -", config)
    }
}

impl CommandOutput {
    fn scores(&self) -> Vec<Value> {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A span of trace `trace`, under span 1 unless it is that span.
fn span(trace: usize, id: usize, attributes: Value) -> Value {
    let attribute = |(key, value)| json!({"key": key, "value": {"stringValue": evalcol::internals::value_text(value)}});
    json!({
        "traceId": format!("{trace:032x}"),
        "spanId": format!("{id:016x}"),
        "parentSpanId": if id == 1 { "" } else { "0000000000000001" },
        "name": "work",
        "startTimeUnixNano": id.to_string(),
        "endTimeUnixNano": if id == 1 { 99 } else { id + 1 }.to_string(),
        "attributes": attributes.as_object().unwrap().iter().map(attribute).collect::<Vec<_>>(),
    })
}

fn request(spans: impl IntoIterator<Item = Value>) -> Value {
    json!({"resourceSpans": [{"scopeSpans": [{"spans": Value::from_iter(spans)}]}]})
}

/// A trace for each output.
fn answers<S: AsRef<str>>(outputs: impl IntoIterator<Item = S>) -> Value {
    let root = |(output, trace): (S, _)| {
        span(trace, 1, json!({"input.value": "Why?", "output.value": output.as_ref()}))
    };
    request(outputs.into_iter().zip(1..).map(root))
}
