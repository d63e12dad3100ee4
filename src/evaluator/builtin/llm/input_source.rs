//! Finds in a case the inputs that Phoenix's metrics expect their caller to supply.
//!
//! Invariant: `input_mapping` wins. Nothing else stands in for an input that the trace lacks.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::evaluator::Input;
use crate::llm::readable;
use crate::model::case::Field;
use crate::model::score::{Reason, Unscored};

/// Where one of a prompt's fields comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum InputSource {
    /// The case's field of the same name or, if there is no such field, that key of its metadata.
    Field,
    Question,
    Answer,
    /// The retrieved texts, numbered.
    Documents,
    /// The turns before the user's latest message.
    EarlierTurns,
    /// The conversation up to and including the user's latest message.
    Request,
    /// All that the model had before it when it answered.
    ModelContext,
    /// The model's context and its answer.
    Transcript,
    ToolsOffered,
    /// The tool calls, of which there must be some.
    Calls,
    CallsIfAny,
    Results,
}

impl InputSource {
    /// What `field` means in a prompt of the user's own.
    pub(super) fn usual_for(field: &str) -> Self {
        match field {
            "context" => Self::Documents,
            "text" => Self::Answer,
            "user_message" => Self::Question,
            "available_tools" => Self::ToolsOffered,
            "tool_selection" => Self::CallsIfAny,
            "tool_call" => Self::Calls,
            "tool_result" => Self::Results,
            _ => Self::Field,
        }
    }

    pub(super) fn read<'a>(
        self,
        name: &str,
        input: &Input<'a>,
    ) -> Result<Cow<'a, Value>, Unscored> {
        if let Some(mapped) = input.mapped(name) {
            return mapped;
        }
        match self {
            Self::Field => input.get(name).or_else(|missing| {
                let key = name.parse::<Field>().is_err().then_some(name);
                key.and_then(|key| input.case().metadata().get(key))
                    .map(Cow::Borrowed)
                    .ok_or(missing)
            }),
            _ => self.find(input),
        }
    }

    fn find<'a>(self, input: &Input<'a>) -> Result<Cow<'a, Value>, Unscored> {
        let get = |field: Field| input.case().get(field).ok_or_else(|| input.missing(field.into()));
        let list = |field| {
            get(field).map(|value| match value.into_owned() {
                Value::Array(items) => items,
                other => vec![other],
            })
        };
        let latest_question =
            |turns: &[Value]| turns.iter().rposition(|turn| turn["role"] == "user").unwrap_or(0);
        let items = match self {
            Self::Field | Self::Question => return get(Field::Input),
            Self::Answer => return get(Field::Output),
            Self::ToolsOffered => return get(Field::Tools),
            Self::Documents => {
                let number = |(text, number): (&Value, usize)| {
                    format!("[{number}] {}", readable(text)).into()
                };
                list(Field::Documents)?.iter().zip(1..).map(number).collect()
            }
            Self::EarlierTurns => {
                let mut turns = list(Field::Conversation)?;
                turns.truncate(latest_question(&turns));
                if !turns.iter().any(|turn| turn["role"] == "assistant") {
                    return Err(
                        Reason::MissingInput.because("the conversation has no earlier answer")
                    );
                }
                turns
            }
            Self::Request => {
                let Ok(mut turns) = list(Field::Conversation) else { return get(Field::Input) };
                turns.truncate(latest_question(&turns) + 1);
                turns
            }
            Self::ModelContext | Self::Transcript => {
                let mut turns = list(Field::Conversation)?;
                let answer = turns
                    .pop_if(|turn| turn["role"] == "assistant" && turn["tool_calls"].is_null());
                let (documents, calls) = (
                    list(Field::Documents).unwrap_or_default(),
                    list(Field::ToolCalls).unwrap_or_default(),
                );
                let unseen = unseen(&turns[latest_question(&turns)..], documents, calls);
                turns.extend(unseen.into_iter().chain(answer.filter(|_| self == Self::Transcript)));
                turns
            }
            Self::Calls | Self::CallsIfAny | Self::Results => {
                let calls = list(Field::ToolCalls)?;
                if calls.is_empty() && self != Self::CallsIfAny {
                    return Err(Reason::MissingInput.because("the trace has no tool call"));
                }
                let shown = |call: &Value| match self {
                    Self::Calls if call["arguments"].is_null() => {
                        Err(input.missing("tool arguments"))
                    }
                    Self::Results if call["result"].is_null() && call["failed"] != true => {
                        Err(input.missing("tool result"))
                    }
                    Self::Results => Ok(
                        json!({"name": call["name"], "failed": call["failed"], "result": call["result"]}),
                    ),
                    _ => Ok(json!({"name": call["name"], "arguments": call["arguments"]})),
                };
                calls.iter().map(shown).collect::<Result<_, _>>()?
            }
        };
        Ok(Cow::Owned(items.into()))
    }
}

/// The documents and tool calls that other spans recorded and the messages of the latest turn lack.
fn unseen(turn: &[Value], documents: Vec<Value>, calls: Vec<Value>) -> Vec<Value> {
    let said: String = turn.iter().filter_map(|message| message["content"].as_str()).collect();
    // Searching for each of thousands of documents would be quadratic, and one shown twice does no harm.
    let is_said = |text: &Value| text.as_str().is_some_and(|text| said.contains(text));
    let has_documents = documents.len() <= 64 && documents.iter().all(is_said);
    let has_calls =
        turn.iter().any(|message| message["role"] == "tool" || !message["tool_calls"].is_null());
    let documents = documents
        .into_iter()
        .filter(|_| !has_documents)
        .map(|text| json!({"role": "retrieved_document", "content": text}));
    let calls = calls.into_iter().filter(|_| !has_calls).map(|call| {
        json!({"role": "tool", "name": call["name"], "arguments": call["arguments"], "failed": call["failed"], "content": call["result"]})
    });
    documents.chain(calls).collect()
}
