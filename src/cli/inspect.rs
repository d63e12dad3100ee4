//! `evalcol inspect`: each recorded span tree, and the case found in it.
//!
//! Invariant: nothing from a trace reaches the terminal as a control character.

use std::borrow::Cow;
use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};
use strum::VariantArray;

use super::inputs::Inputs;
use super::streams::{print_message, print_result_with};
use super::{CommandError, Exit};
use crate::assembler::{Released, Roots, UnscoredReason};
use crate::model::case::{Case, Field, Role, ToolCall};
use crate::model::trace::{Node, Trace};
use crate::model::value::text;
use crate::otlp::{SpanId, Status, TraceId};
use crate::util::text::printable;

/// The tree view cuts longer values short.
const MAX_VALUE_CHARS: usize = 100;
/// Deeper spans are indented no further, so that a long chain of spans prints in linear space.
const MAX_INDENT_LEVELS: usize = 24;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// Print a line of JSON for each case, with every field in full and `null` for what is unknown
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    only: TraceFilter,
}

#[derive(clap::Args)]
pub(super) struct TraceFilter {
    /// Only the trace whose id starts with this
    #[arg(long, value_name = "ID")]
    pub trace: Option<String>,
}

impl TraceFilter {
    pub(super) fn matches(&self, trace: &Trace) -> bool {
        let is_start =
            |id: &str| trace.id().to_string().starts_with(&id.trim().to_ascii_lowercase());
        self.trace.as_deref().is_none_or(is_start)
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<Exit, CommandError> {
    let recording = arguments.inputs.read(&arguments.inputs.sources()?)?;
    let contents = recording.contents();
    let render = |released: Released| {
        let mut shown = String::new();
        for trace in released.traces.iter().filter(|trace| arguments.only.matches(trace)) {
            // Writing to a string cannot fail.
            _ = if arguments.json { json_line(&mut shown, trace) } else { view(&mut shown, trace) };
        }
        let in_cases = released.traces.iter().map(|trace| trace.spans().len() as u64).sum::<u64>();
        (shown, in_cases + released.unscored_counts()[UnscoredReason::Harness as usize])
    };
    let mut left_out = contents.spans;
    let mut is_empty = true;
    let printed_all = print_result_with(|stdout| {
        recording.map(&Roots::default(), render, |(shown, in_cases)| {
            left_out -= in_cases;
            is_empty &= shown.is_empty();
            stdout.write_all(shown.as_bytes())
        })
    })?;
    if is_empty && arguments.only.trace.is_some() {
        return Err("the input has no case of such a trace".into());
    } else if contents.spans == 0 {
        print_message("note: the input has no spans");
    } else if printed_all && left_out > 0 {
        let spans = contents.spans;
        print_message(format_args!(
            "note: {left_out} of {spans} spans are not shown: they are under no root, or repeats"
        ));
    }
    Ok(if contents.problem_count > 0 { Exit::Invalid } else { Exit::Success })
}

/// What `--json` prints of a case.
#[derive(Serialize)]
struct CaseLine<'a> {
    trace_id: TraceId,
    span_id: SpanId,
    service: &'a str,
    case: Option<&'a str>,
    complete: bool,
    #[serde(flatten)]
    fields: IndexMap<&'static str, Option<Cow<'a, Value>>>,
    spans: Vec<SpanLine<'a>>,
}

#[derive(Serialize)]
struct SpanLine<'a> {
    span_id: SpanId,
    parent_span_id: Option<SpanId>,
    name: &'a str,
    role: Option<&'static str>,
    status: Status,
    duration: f64,
}

fn json_line(out: &mut String, trace: &Trace) -> fmt::Result {
    let case = Case::new(trace);
    let spans = case.tree().nodes().map(|node| SpanLine {
        span_id: node.id(),
        parent_span_id: node.parent().map(|parent| parent.id()),
        name: node.span().name(),
        role: Role::of(&node).map(<&str>::from),
        status: node.status(),
        duration: node.duration().as_secs_f64(),
    });
    let line = CaseLine {
        trace_id: trace.id(),
        span_id: case.root().id(),
        service: case.root().origin().service(),
        case: case.name(),
        complete: case.is_complete(),
        fields: Field::VARIANTS.iter().map(|&field| (field.into(), case.get(field))).collect(),
        spans: spans.collect(),
    };
    let json = serde_json::to_string(&line).or(Err(fmt::Error))?;
    // JSON escapes only the first 32 control characters. In UTF-8, the others start with these bytes.
    let mut written = 0;
    for at in memchr::memchr2_iter(0x7f, 0xc2, json.as_bytes()) {
        if let Some(control) = json[at..].chars().next().filter(|char| char.is_control()) {
            write!(out, "{}\\u{:04x}", &json[written..at], u32::from(control))?;
            written = at + control.len_utf8();
        }
    }
    writeln!(out, "{}", &json[written..])
}

/// Writes the span tree and the fields of one case.
pub(super) fn view(out: &mut String, trace: &Trace) -> fmt::Result {
    let case = Case::new(trace);
    let partial = if case.is_complete() { "" } else { "  PARTIAL: spans are missing" };
    let name = case.name().map(|name| format!("  case {}", short(name))).unwrap_or_default();
    let service = short(case.root().origin().service());
    writeln!(out, "trace {}  {service}{name}{partial}", trace.id())?;
    tree(out, &case)?;
    writeln!(out)?;
    let mut unknown = Vec::new();
    for &field in Field::VARIANTS {
        match lines(&case, field) {
            Some(lines) => {
                let labels = std::iter::once(<&str>::from(field)).chain(std::iter::repeat(""));
                for (label, line) in labels.zip(lines) {
                    writeln!(out, "  {label:<16}{line}")?;
                }
            }
            None => unknown.push(<&str>::from(field)),
        }
    }
    if !case.is_genai() {
        writeln!(out, "  {:<16}no span follows a GenAI convention", "note")?;
    } else if !unknown.is_empty() {
        writeln!(out, "  {:<16}{}", "not found", unknown.join(", "))?;
    }
    if case.is_complete() && case.input().is_none() && case.output().is_none() {
        for (convention, setting) in case.search(Field::Output).capture_settings {
            writeln!(out, "  {:<16}to record content with {convention}, {setting}", "note")?;
        }
    }
    writeln!(out)
}

fn tree(out: &mut String, case: &Case<'_>) -> fmt::Result {
    // For each level above the current span, this says whether more siblings follow there.
    let mut continues: Vec<bool> = Vec::new();
    let mut labels = Vec::new();
    for node in case.tree().nodes() {
        let mut label = String::new();
        if let Some(parent) = node.parent() {
            let end = |node: Node<'_>| node.index() + node.descendant_count();
            let is_last = end(node) == end(parent);
            continues.truncate(node.depth() - 1);
            label.extend(
                continues
                    .iter()
                    .take(MAX_INDENT_LEVELS)
                    .map(|&more| if more { "│  " } else { "   " }),
            );
            if continues.len() > MAX_INDENT_LEVELS {
                write!(label, "({}) ", node.depth())?;
            }
            label += if is_last { "└─ " } else { "├─ " };
            continues.push(!is_last);
        }
        labels.push(label + &short(node.name()));
    }
    let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0).min(72);
    for (node, label) in case.tree().nodes().zip(labels) {
        let role = Role::of(&node).filter(|&role| role != Role::Other).map_or("", <&str>::from);
        write!(out, "  {label:<width$}  {role:<9} {:>9}", elapsed(node.duration()))?;
        match (node.status(), node.status_message()) {
            (Status::Error, "") => writeln!(out, "  error")?,
            (Status::Error, message) => writeln!(out, "  error: {}", short(message))?,
            _ => writeln!(out)?,
        }
    }
    Ok(())
}

/// What to print for a field: `None` if it is unknown, and no lines if it would add nothing.
fn lines(case: &Case<'_>, field: Field) -> Option<Vec<String>> {
    let one = |value: &Value| vec![short(&text(value))];
    let unless_same = |value: Option<&Value>, as_field: Option<&Value>| {
        value.filter(|_| value != as_field).map(one).unwrap_or_default()
    };
    let or_none =
        |lines: Vec<String>| if lines.is_empty() { vec!["none".to_owned()] } else { lines };
    Some(match field {
        Field::Duration => Vec::new(),
        Field::Metadata => unless_same(Some(case.metadata()), Some(&json!({}))),
        Field::ExpectedOutput => unless_same(case.expected_output(), None),
        Field::RawInput => unless_same(case.raw_input(), case.input()),
        Field::RawOutput => unless_same(case.raw_output(), case.output()),
        Field::Conversation => {
            let roles: Vec<&str> = case.conversation()?.iter().map(|it| it.role.into()).collect();
            vec![short(&format!("{} messages: {}", roles.len(), roles.join(", ")))]
        }
        Field::Documents => or_none(case.documents()?.iter().map(|text| short(text)).collect()),
        Field::ToolCalls => or_none(case.tool_calls()?.map(call).collect()),
        Field::Tools => {
            let names: Vec<&str> = case.tools()?.iter().map(|tool| &*tool.name).collect();
            vec![short(&names.join(", "))]
        }
        _ => one(&*case.get(field)?),
    })
}

fn call(call: ToolCall<'_>) -> String {
    let arguments = call.arguments().map_or("?".into(), text);
    let result = call.result().map(|result| format!(" -> {}", text(result))).unwrap_or_default();
    let failed = if call.failed { " failed" } else { "" };
    short(&format!("{}({arguments}){failed}{result}", call.name))
}

/// The start of `text`, on one line.
fn short(text: &str) -> String {
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text).into_owned(),
    }
}

fn elapsed(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

#[cfg(test)]
mod tests {
    use crate::otlp::Status;
    use crate::testing::{span, trace};

    #[test]
    fn the_view_draws_the_tree_and_prints_no_control_characters() {
        let tool = span(3, 2).name("run\u{9b}2J").attribute("openinference.span.kind", "TOOL");
        let trace = trace([
            span(1, 0).name("ask").millis(0, 1500).attribute("input.value", "Hi\u{1b}[31m"),
            span(2, 1).name("step"),
            tool.status(Status::Error),
            span(4, 1).name("reply"),
        ]);
        let (mut view, mut line) = (String::new(), String::new());
        super::view(&mut view, &trace).unwrap();
        super::json_line(&mut line, &trace).unwrap();
        assert!(!(view.clone() + &line).contains(|char: char| char.is_control() && char != '\n'));
        let rows: Vec<_> = view.lines().skip(1).take(4).collect();
        for (row, (start, end)) in rows.iter().zip([
            ("  ask ", "1.50 s"),
            ("  ├─ step ", "1.0 ms"),
            ("  │  └─ run", "tool         1.0 ms  error"),
            ("  └─ reply ", "1.0 ms"),
        ]) {
            assert!(row.starts_with(start) && row.ends_with(end), "{view}");
        }
        let line: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert_eq!(line["tool_calls"][0]["name"], "run\u{9b}2J");
        assert_eq!(line.get("output"), Some(&serde_json::Value::Null));
    }
}
