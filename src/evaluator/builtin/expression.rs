//! `Expression`: an evaluator written in CEL.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::{ConfigError, Located, Node, suggest};
use crate::evaluator::{Evaluator, Input, Profile, Reply, ResultNames};
use crate::expression::Program;
use crate::model::score::{Reason, Score, ScoreValue, Unscored};
use crate::model::value::{self, JsonType};
use crate::otlp::SpanId;
use crate::util::text::quotable;

/// The keys of a result that comes with its reason.
const RESULT_KEYS: [&str; 3] = ["value", "reason", "span"];

/// Your own check, in CEL over the case and its spans; see [expressions](expressions.md).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// Gives a boolean, a number, a label, `{"value": ..., "reason": ...}`, a map of several of those, or `null` to skip.
    expression: Option<Located<String>>,
    /// For several results: a map from each name to its own expression, or a list of the keys that `expression` gives.
    #[schemars(with = "Option<Value>", extend("type" = ["object", "array", "null"]))]
    results: Option<Node>,
}

pub(super) struct Expression {
    /// One program for each result, or a single one that gives a map of all results.
    programs: Vec<Located<Program>>,
    /// For each program, the explanation of a bare `false`.
    if_false: Vec<String>,
    layout: Layout,
}

/// How the programs' values map to results.
enum Layout {
    One,
    /// A single program gives a map, and these keys of it are the results.
    MapKeys(Vec<String>),
    /// Each program gives one result, and these are their names.
    Separate(Vec<String>),
}

impl Expression {
    pub(super) fn new(Arguments { expression, results }: Arguments) -> Result<Self, ConfigError> {
        let compile = |source: &Located<String>| {
            let value = Program::compile(source).map_err(|error| source.error(error))?;
            Ok::<_, ConfigError>(Located { value, location: source.location.clone() })
        };
        match (expression, results) {
            (Some(source), results) if results.as_ref().and_then(Node::as_map).is_none() => {
                let program = compile(&source)?;
                let layout =
                    Layout::of(&program, results.map(|names| names.deserialize()).transpose()?)?;
                Ok(Self { programs: vec![program], if_false: vec![explain_false(&source)], layout })
            }
            (None, Some(results)) if results.as_map().is_some() => {
                let sources: IndexMap<String, Located<String>> = results.deserialize()?;
                let programs = sources.values().map(compile).collect::<Result<_, _>>()?;
                let if_false = sources.values().map(|source| explain_false(source)).collect();
                let layout = Layout::Separate(sources.into_keys().collect());
                Ok(Self { programs, if_false, layout })
            }
            _ => Err(ConfigError::new(
                "give either `expression`, or `results` as a map from name to expression",
            )),
        }
    }
}

impl Layout {
    fn of(
        program: &Located<Program>,
        listed: Option<Vec<Located<String>>>,
    ) -> Result<Self, ConfigError> {
        match (listed, program.keys()) {
            (Some(names), keys) => {
                if let Some(keys) = keys
                    && let Some(name) = names.iter().find(|name| !keys.contains(&name.value))
                {
                    let (key, fix) = (&name.value, suggest(name, keys));
                    return Err(name.error(format!("the expression has no key `{key}`; {fix}")));
                }
                Ok(Self::MapKeys(names.into_iter().map(|name| name.value).collect()))
            }
            (None, Some(keys)) if !keys.iter().any(|key| key == "value") => {
                Ok(Self::MapKeys(keys.into()))
            }
            (None, keys) => {
                let unknown =
                    keys.into_iter().flatten().find(|key| !RESULT_KEYS.contains(&key.as_str()));
                unknown.map_or(Ok(Self::One), |key| {
                    Err(program
                        .error(format!("a result has no `{key}`; {}", suggest(key, RESULT_KEYS))))
                })
            }
        }
    }
}

impl Evaluator for Expression {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let run = |program: &Located<Program>| {
            program.evaluate_with(input.case(), |name| input.get(name))
        };
        let score_of = |index: usize| match run(&self.programs[index])? {
            Value::Bool(false) => Ok(Score::from(false).because(self.if_false[index].clone())),
            result => score(&result),
        };
        Ok(match &self.layout {
            Layout::One => Reply::One(score_of(0)?),
            Layout::Separate(names) => Reply::Several((0..names.len()).map(score_of).collect()),
            Layout::MapKeys(names) => match run(&self.programs[0])? {
                all @ (Value::Object(_) | Value::Null) => {
                    Reply::Several(names.iter().map(|name| score(&all[name])).collect())
                }
                other => return Err(wrong_type(&other, "a map with the keys in `results`")),
            },
        })
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile {
            results: match &self.layout {
                Layout::One => ResultNames::One,
                Layout::MapKeys(names) | Layout::Separate(names) => {
                    ResultNames::Prefixed(names.clone())
                }
            },
            // A program that reads the tree skips a partial trace by itself.
            runs_on_partial: self.programs.iter().any(|program| !program.reads_tree()),
            ..Profile::default()
        };
        for program in &self.programs {
            for name in program.variables() {
                if !profile.inputs.iter().any(|input| input == name) {
                    profile.inputs.push(name.clone().into());
                    let unknown = Program::unknown_variable(name);
                    profile
                        .must_be_mapped
                        .extend(unknown.map(|why| (name.clone(), program.error(why))));
                }
            }
        }
        profile
    }
}

/// Says on one line that the expression `source` is false.
fn explain_false(source: &str) -> String {
    let line = Vec::from_iter(source.split_whitespace()).join(" ");
    quotable(&line).map_or("the expression is false".into(), |line| format!("`{line}` is false"))
}

fn score(result: &Value) -> Result<Score, Unscored> {
    match result {
        Value::Object(parts) if parts.contains_key("value") => score_with_reason(parts),
        Value::Object(_) => Err(wrong_type(result, "one result; list its keys in `results`")),
        scalar => scalar_score(scalar),
    }
}

fn score_with_reason(parts: &Map<String, Value>) -> Result<Score, Unscored> {
    let reason = parts.get("reason").filter(|reason| !reason.is_null());
    let span_id = parts.get("span").and_then(|span| span["span_id"].as_str());
    let span_id = span_id.and_then(|id| u64::from_str_radix(id, 16).ok());
    Ok(Score {
        explanation: reason.map(|reason| value::text(reason).into_owned().into()),
        culprit: span_id.map(|id| SpanId(id.to_be_bytes())),
        ..scalar_score(&parts["value"])?
    })
}

fn scalar_score(result: &Value) -> Result<Score, Unscored> {
    match result {
        Value::Null => Err(Reason::Filtered.because("the expression gave no result")),
        Value::Bool(boolean) => Ok((*boolean).into()),
        Value::Number(number) => Ok(number.as_f64().unwrap_or(f64::NAN).into()),
        Value::String(label) => Ok(ScoreValue::Label(label.as_str().into()).into()),
        other => Err(wrong_type(other, "a boolean, number or label")),
    }
}

fn wrong_type(result: &Value, wanted: &str) -> Unscored {
    let found: &str = JsonType::of(result).into();
    Reason::EvaluatorError.because(format!("the expression gave a {found}, not {wanted}"))
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::{agent_run, answering, engine, load_error, verdict};
    use crate::testing::{span, trace};

    #[test]
    fn every_kind_of_result_becomes_a_score() {
        for (arguments, want) in [
            ("size(spans) == 4", "pass"),
            (r#""size(spans)\n  > 4""#, "fail: `size(spans) > 4` is false"),
            ("{expression: size(spans), threshold: 5}", "fail 4"),
            ("root.name", "measured agent"),
            (r#"'{"value": false, "reason": "slow", "span": spans[3]}'"#, "fail 4: slow"),
            (r#"'{"a": true, "b": {"value": 0.5, "reason": "half"}}'"#, "pass; measured 0.5: half"),
            (
                r#"{expression: 'true ? {"a": 1} : {"b": 2}', results: [b, a]}"#,
                "filtered: the expression gave no result; measured 1",
            ),
            (r#"'cel.bind(n, 2, {"a": n, "b": n > 1})'"#, "measured 2; pass"),
            (r#"'false ? null : true ? {"a": 1, "b": 2} : {"b": 3}'"#, "measured 1; measured 2"),
            (
                "{results: {a: output == 1, b: 'true'}}",
                "missing_input: the trace has no output; pass",
            ),
            (
                "'[1]'",
                "evaluator_error: the expression gave a list, not a boolean, number or label",
            ),
        ] {
            assert_eq!(
                verdict(&format!("Expression: {arguments}"), &agent_run()),
                want,
                "{arguments}"
            );
        }
    }

    #[test]
    fn a_summary_of_an_agent_takes_a_few_lines() {
        let config = "
- Expression:
    results:
      used_llm: spans.any(s, s.role == 'llm')
      used_tools: spans.any(s, s.role == 'tool')
      tool_count: spans.count(s, s.role == 'tool')
      llm_fast: spans.find(s, s.role == 'llm').map(s, s.duration).sum() < 2";
        let chat = |id| {
            span(id, 1)
                .attribute("gen_ai.operation.name", "chat")
                .attribute("gen_ai.request.model", "m")
                .millis(0, 1100)
        };
        let common = "pass; fail: `spans.any(s, s.role == 'tool')` is false; measured 0";
        assert_eq!(verdict(config, &trace([span(1, 0), chat(2)])), format!("{common}; pass"));
        let slow = verdict(config, &trace([span(1, 0), chat(2), chat(3)]));
        assert!(slow.starts_with(&format!("{common}; fail: `spans.find(")), "{slow}");
        assert_eq!(engine(config).specs()[3].name, "llm_fast");
    }

    #[test]
    fn input_mapping_defines_variables() {
        let entry = "Expression: {expression: last > 2, input_mapping: {last: 'output[-1]'}}";
        assert_eq!(verdict(entry, &trace([answering("[1, 3]")])), "pass");
    }

    #[test]
    fn a_mistake_stops_the_start_with_its_line() {
        for (arguments, line, want) in [
            ("results:\n      a: 'true'\n      b: outptu == 1", 4, "did you mean `output`?"),
            ("threshold: 1\n    expression: 1 +", 3, "not a CEL expression"),
            ("expression: '{\"tools\": 1}'\n    results: [tool]", 3, "did you mean `tools`?"),
            ("expression: '{\"value\": 1, \"reson\": 2}'", 2, "did you mean `reason`?"),
            ("results: [a]", 1, "give either"),
        ] {
            let error = load_error(&format!("- Expression:\n    {arguments}"));
            assert!(
                error.starts_with(&format!("config:{line}: ")) && error.contains(want),
                "{error}"
            );
        }
    }
}
