//! `evalcol eval` and `evalcol compare`, as a CI job runs them.

use std::fs::{self, File};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{CommandOutput, evalcol};

const CONFIG: &str =
    "evaluators:\n- Equals: {value: good, evaluation_name: right}\n- EqualsExpected\n";

/// A directory with `config.yaml`, and `traces.jsonl` in which nine answers of ten are right.
struct Job(TempDir);

/// A line for each of `count` traces, of which every `bad`th has the wrong answer.
fn traces(count: u32, bad: u32) -> String {
    let line = |id: u32| {
        let answer = if id.is_multiple_of(bad) { "bad" } else { "good" };
        let span = json!({
            "traceId": format!("{id:032x}"), "spanId": "00000000000000aa", "name": "agent",
            "startTimeUnixNano": "1000000000", "endTimeUnixNano": "2500000000",
            "attributes": [{"key": "output.value", "value": {"stringValue": answer}}],
        });
        let resource =
            json!({"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]});
        format!(
            "{}\n",
            json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]})
        )
    };
    (1..=count).map(line).collect()
}

impl Job {
    fn new() -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        job.write("config.yaml", CONFIG);
        job.write("traces.jsonl", &traces(10, 10));
        job
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Runs evalcol with `traces.jsonl` on its standard input.
    fn run(&self, arguments: &str) -> CommandOutput {
        let traces = File::open(self.0.path().join("traces.jsonl")).unwrap();
        CommandOutput::run(evalcol(&self.0).args(arguments.split_whitespace()).stdin(traces))
    }

    fn eval(&self, arguments: &str) -> CommandOutput {
        self.run(&format!("eval --config config.yaml {arguments}"))
    }
}

#[test]
fn objectives_decide_the_exit_status_and_the_junit_result() {
    let job = Job::new();
    for (objectives, status, verdict, junit) in [
        ("{}", 0, "10 cases", r#"failures="0" errors="0""#),
        ("{right: 0.9}", 0, "1 of 1 objective met", r#"failures="0" errors="0""#),
        ("{right: 0.95}", 1, "1 of 1 objective missed", r#"failures="1" errors="0""#),
        ("{EqualsExpected: 0.5}", 3, "had no verdict", r#"failures="0" errors="1""#),
        (
            "{EqualsExpected: 0.5, right: 1}",
            1,
            "1 of 2 objectives missed",
            r#"failures="1" errors="1""#,
        ),
    ] {
        job.write("config.yaml", &format!("{CONFIG}objectives: {objectives}"));
        let ran = job.eval("traces.jsonl --report out/junit.xml");
        assert_eq!(ran.status, status, "{objectives}: {}", ran.stderr);
        assert!(ran.stdout.contains(verdict), "{}", ran.stdout);
        assert!(job.read("out/junit.xml").contains(junit), "{objectives}");
    }
}

#[test]
fn scores_go_from_stdin_to_stdout_with_the_summary_out_of_their_way() {
    let ran = Job::new().eval("--scores -");
    let lines: Vec<Value> =
        ran.stdout.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let want = json!({
        "trace_id": format!("{:032x}", 1), "span_id": "00000000000000aa", "time": "1970-01-01T00:00:02.5Z",
        "service": "shop", "dimensions": {"service": "shop"}, "name": "right", "outcome": "pass", "value": true,
        "kind": "code", "direction": "maximize", "score": 1.0, "label": "pass", "weight": 1.0,
    });
    assert_eq!((lines.len(), &lines[0]), (20, &want));
    assert_eq!((&lines[1]["reason"], lines[1].get("value")), (&json!("missing_input"), None));
    assert!(ran.stderr.contains("90.0%"), "{}", ran.stderr);
}

#[test]
fn a_bad_line_is_named_and_everything_else_is_scored() {
    let job = Job::new();
    job.write("traces.jsonl", &traces(4, 10).replacen('\n', "\n{\"resourceSpans\": [\n", 1));
    let ran = job.eval("traces.jsonl missing.jsonl --scores s.jsonl --report r.json");
    assert_eq!(ran.status, 2);
    assert!(ran.stderr.contains("traces.jsonl: line 2"), "{}", ran.stderr);
    assert!(ran.stderr.contains("missing.jsonl: cannot read it"), "{}", ran.stderr);
    assert_eq!(job.read("s.jsonl").lines().count(), 8);
    let report: Value = serde_json::from_str(&job.read("r.json")).unwrap();
    assert_eq!((&report["cases"], report["problems"].as_array().unwrap().len()), (&json!(4), 2));
}

#[test]
fn input_without_a_trace_is_no_success() {
    let job = Job::new();
    let orphans =
        traces(2, 10).replace("\"name\"", "\"parentSpanId\":\"00000000000000bb\",\"name\"");
    for (text, note) in [("", "0 cases"), (&orphans, "2 spans went unscored for lack of a root")] {
        job.write("traces.jsonl", text);
        let ran = job.eval("traces.jsonl");
        assert_eq!(ran.status, 3);
        assert!(ran.stderr.contains("no trace") && ran.stdout.contains(note), "{}", ran.stdout);
    }
}

#[test]
fn a_closed_pipe_does_not_change_the_exit_status() {
    let job = Job::new();
    job.write("gate.yaml", "objectives: {right: 1.0}");
    job.write("bad.jsonl", "{\"resourceSpans\n");
    for (arguments, want) in [
        ("eval -c config.yaml -c gate.yaml traces.jsonl", 1),
        ("eval -c config.yaml traces.jsonl bad.jsonl", 2),
        ("inspect traces.jsonl", 0),
        ("inspect traces.jsonl bad.jsonl", 2),
        ("explain -c config.yaml traces.jsonl bad.jsonl", 2),
        ("validate -c config.yaml", 0),
        ("validate -c absent.yaml", 2),
        ("alerts -c config.yaml", 0),
        ("schema", 0),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = evalcol(&job.0);
        command.args(arguments.split(' ')).stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(want), "{arguments}");
    }
}

#[test]
fn an_existing_output_file_is_truncated() {
    let job = Job::new();
    job.write("scores.jsonl", &"stale\n".repeat(10_000));
    assert_eq!(job.eval("traces.jsonl --scores scores.jsonl").status, 0);
    assert_eq!(job.read("scores.jsonl").lines().count(), 20);
}

#[test]
fn a_config_puts_no_control_character_on_the_terminal() {
    let job = Job::new();
    for (config, want) in
        [(r#""a\e[2J": 1"#, "unknown key"), (r#"feedback: ["a\e[2J"]"#, "one line")]
    {
        job.write("config.yaml", config);
        let (status, output) = job.run("validate -c config.yaml").together();
        assert!(status == 2 && output.contains(want) && !output.contains('\x1b'), "{output:?}");
    }
}

#[test]
fn no_output_overwrites_an_input_or_another_output() {
    let job = Job::new();
    fs::hard_link(job.0.path().join("traces.jsonl"), job.0.path().join("link.json")).unwrap();
    job.write("earlier.jsonl", "kept");
    for (arguments, message) in [
        ("traces.jsonl --scores ./traces.jsonl", "would overwrite the input"),
        ("traces.jsonl --report link.json", "would overwrite the input"),
        ("traces.jsonl --scores config.yaml", "would overwrite the input"),
        ("- --scores traces.jsonl", "would overwrite the input"),
        (". --scores traces.jsonl", "would overwrite the input"),
        ("traces.jsonl --scores new.json --report ./new.json", "would overwrite the output"),
        ("traces.jsonl --scores out/new.json --report out/new.json", "would overwrite the output"),
        ("traces.jsonl --scores out/../traces.jsonl", "would overwrite the input"),
        ("traces.jsonl --scores earlier.jsonl --report r.pdf", "must end in .json"),
        ("traces.jsonl --scores earlier.jsonl --report config.yaml/r.md", "Not a directory"),
        ("traces.jsonl --scores - --report -", "only one output can be stdout"),
        ("typo.jsonl --scores earlier.jsonl", "cannot read it"),
    ] {
        let ran = job.eval(arguments);
        assert!(ran.status == 2 && ran.stderr.contains(message), "{arguments}: {}", ran.stderr);
        let files = ["traces.jsonl", "config.yaml", "earlier.jsonl"].map(|name| job.read(name));
        assert_eq!(files, [&traces(10, 10), CONFIG, "kept"], "{arguments}");
    }
}

#[test]
fn the_results_do_not_depend_on_the_number_of_workers() {
    let job = Job::new();
    job.write("traces.jsonl", &traces(1500, 7));
    let [one, four] = [1, 4].map(|workers| {
        job.eval(&format!("traces.jsonl --workers {workers} --scores s.jsonl --report r.json"));
        job.read("s.jsonl") + &job.read("r.json")
    });
    assert!(one == four && one.lines().count() > 3000);
}

#[test]
fn compare_tells_a_regression_from_chance() {
    let job = Job::new();
    for (name, count, bad) in [("stable", 200, 20), ("worse", 200, 4), ("few", 10, 20)] {
        job.write("traces.jsonl", &traces(count, bad));
        job.eval(&format!("traces.jsonl --scores {name}"));
    }
    job.write("torn", &(job.read("stable") + "{\"trace_id\": \"0"));
    for (arguments, status, want) in [
        ("stable torn", 2, "Incomplete: 1 line could not be read"),
        ("stable stable", 0, "No regression"),
        ("worse stable", 0, "improved"),
        ("stable worse --report c.html --report c.xml", 1, "-20.0 pts"),
        ("few few", 3, "Too little data"),
        ("few few --tolerance 0.5", 0, "50 points is ruled out"),
        ("stable traces.jsonl", 2, "it holds traces"),
        ("stable stable --tolerance 5", 2, "write 0.05"),
    ] {
        let CommandOutput { status: got, stdout, stderr } =
            job.run(&format!("compare {arguments}"));
        assert!(
            got == status && (stdout.clone() + &stderr).contains(want),
            "{arguments}: {got} {stdout}{stderr}"
        );
    }
    assert!(job.read("c.xml").contains("<failure") && job.read("c.html").contains("regressed"));
}
