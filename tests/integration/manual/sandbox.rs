//! A temporary directory in which a page's configs and commands are tried.
//!
//! Invariant: a command listens on free ports, sends only to one server that this file starts, and
//! writes only in the directory.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use axum::body::Bytes;
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::{SHIPPED, files};
use crate::support::{Loopback, decompress, root};

/// The config for the commands of a page that shows none.
pub const CONFIG: &str = "evaluators: [MaxDuration: 10s]\nobjectives: {MaxDuration: 0.9}\n";

/// The mock of every judge and backend.
static SERVER: LazyLock<Loopback> = LazyLock::new(|| Loopback::serve(answer));

/// A reply in the shape that a judge was asked for, and an empty one to anything else.
async fn answer(request: Bytes) -> String {
    let request: Value = serde_json::from_slice(&request).unwrap_or_default();
    let schema = &request["response_format"]["json_schema"]["schema"];
    let Some(wanted) = schema["properties"].as_object() else { return String::new() };
    let made_up = |schema: &Value| match (&schema["enum"][0], schema["type"].as_str()) {
        (Value::Null, Some("string")) => json!("It is so."),
        (Value::Null, Some("boolean")) => json!(true),
        (Value::Null, _) => json!(1),
        (choice, _) => choice.clone(),
    };
    let verdict: Map<_, _> = wanted.iter().map(|(key, it)| (key.clone(), made_up(it))).collect();
    let message = json!({"role": "assistant", "content": json!(verdict).to_string()});
    json!({"choices": [{"message": message, "finish_reason": "stop"}]}).to_string()
}

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Checks a config with the hosts that it names, since `validate` reaches none.
    pub fn validate(&self, config: &str) -> Result<(), String> {
        self.write("block.yaml", self.with_local_files(config));
        let mut command = self.command(env!("CARGO_BIN_EXE_evalcol"), config);
        let output = command.args(["validate", "--config", "block.yaml"]).output().unwrap();
        if output.status.success() && output.stderr.is_empty() {
            return Ok(());
        }
        Err(format!("`validate` says: {}", String::from_utf8_lossy(&output.stderr)))
    }

    /// Runs a script and gives its stdout. `config` stands in for any config file that does not exist.
    pub fn run(&self, script: &str, config: &str) -> Result<String, String> {
        let configs = self.copy_project() + config;
        self.write("samples/config.yaml", self.on_loopback(config).unwrap());
        let traces = decompress(&root().join("tests/data/corpus/pydantic-ai/traffic.jsonl.zst"));
        self.write("samples/traces.jsonl", traces);
        self.write("samples/checks.yaml", CONFIG);

        let script = format!("{}\n{}", include_str!("shell.sh"), self.with_local_files(script));
        let mut command = self.command("/bin/bash", &configs);
        command.env("EVALCOL", env!("CARGO_BIN_EXE_evalcol")).env("PROJECT", root());
        let Output { status, stdout, stderr } = command.args(["-c", &script]).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
    }

    /// A command whose environment has made-up values for the variables that `configs` refer to.
    fn command(&self, program: &str, configs: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null()).env_clear();
        let server = SERVER.url.clone();
        for found in Regex::new(r"\$\{(?:env:)?(\w+)\}").unwrap().captures_iter(configs) {
            let is_address = ["URL", "ENDPOINT", "HOST"].iter().any(|it| found[1].ends_with(it));
            command.env(&found[1], if is_address { &server } else { "made-up" });
        }
        for name in ["OPENAI_BASE_URL", "OLLAMA_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY"] {
            command.env(name, &server);
        }
        command.env("OPENAI_API_KEY", "made-up");
        command.env("HOME", self.0.path()).env("TMPDIR", self.0.path());
        command
    }

    fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Copies the files that commands name, and gives the text of the configs among them.
    fn copy_project(&self) -> String {
        let mut configs = String::new();
        for path in SHIPPED.iter().chain(&["benches"]).flat_map(|it| files(&root().join(it))) {
            let mut text = fs::read_to_string(&path).unwrap_or_default();
            if path.extension().is_some_and(|extension| extension == "yaml") {
                configs += &text;
                text = self.on_loopback(&text).unwrap_or(text);
            }
            self.write(path.strip_prefix(root()).unwrap(), text);
        }
        fs::create_dir_all(self.0.path().join("tests")).unwrap();
        _ = symlink(root().join("tests/data"), self.0.path().join("tests/data"));
        configs
    }

    /// Moves the system's paths into the directory, and supplies certificates and secrets.
    fn with_local_files(&self, text: &str) -> String {
        let replace = |text: &str, pattern, with: &dyn Fn(&Captures) -> String| {
            Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
        };
        let text =
            replace(text, r#"([\s"'=:])(?:~|(/(?:etc|opt|run|tmp|usr|var)))(/[\w./-]*)"#, &|it| {
                let top = it.get(2).map_or("", |top| top.as_str());
                let path = format!("{}{top}{}", self.0.path().display(), &it[3]);
                fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
                format!("{}{path}", &it[1])
            });
        let text = replace(&text, r"\$\{file:[^}]+\}", &|_| "made-up".to_owned());
        replace(&text, r#"(ca|cert|key)(_file"?: *"?)[\w./-]+"#, &|it| {
            let file = match &it[1] {
                "ca" => "a-ca.crt",
                "cert" => "a.crt",
                _ => "a.key",
            };
            format!("{}{}{}/tests/data/tls/{file}", &it[1], &it[2], root().display())
        })
    }

    /// The config with every address, defaults included, moved to loopback. It starts with the
    /// comment that `shell.sh` requires before a config may listen or send.
    fn on_loopback(&self, config: &str) -> Option<String> {
        let text = self.with_local_files(config).replace('$', "$$");
        let mut config = Value::Object(evalcol::config::from_str(&text).ok()?);
        redirect(&mut config);
        config["receivers"] = json!({"otlp": {"protocols": {"http": {"endpoint": "127.0.0.1:0"}}}});
        for (id, settings) in config["exporters"].as_object_mut().into_iter().flatten() {
            match id.split('/').next().unwrap() {
                "debug" | "file" | "scores" => {}
                "prometheus" | "report" => settings["endpoint"] = json!("127.0.0.1:0"),
                _ => settings["endpoint"] = json!(SERVER.url),
            }
        }
        Some(format!("# on loopback\n{config}"))
    }
}

/// Points every stated address at the server.
fn redirect(config: &mut Value) {
    match config {
        Value::Array(items) => items.iter_mut().for_each(redirect),
        Value::Object(entries) => {
            entries.remove("allowed_endpoints");
            for (key, value) in entries {
                if key.ends_with("endpoint") || key.ends_with("base_url") {
                    *value = json!(SERVER.url);
                }
                redirect(value);
            }
        }
        _ => {}
    }
}
