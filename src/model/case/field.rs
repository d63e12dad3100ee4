//! A case's fields by name, and where to look when one is missing.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

use super::cached::{Cached, Footprint};
use super::kind::GenAiKind;
use super::outline::Operation;
use super::{Case, FinishReason, convention};
use crate::model::score::{Reason, Unscored};
use crate::otlp::{COLLECTION_BYTES, Status};
use crate::util::memory::allowance;

/// A field of a case. Its text is the name that configs and `inspect` use.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Field {
    Input,
    Output,
    ExpectedOutput,
    Metadata,
    Conversation,
    Documents,
    ToolCalls,
    Tools,
    ModelRequests,
    InputTokens,
    OutputTokens,
    Model,
    FinishReason,
    SessionId,
    Duration,
    RawInput,
    RawOutput,
}

impl Field {
    /// Whether libraries leave this field out when their content capture is off.
    fn is_content(self) -> bool {
        use Field::*;
        matches!(
            self,
            Input | Output | RawInput | RawOutput | Conversation | Documents | ToolCalls | Tools
        )
    }

    /// The field with this name. Phoenix's `expected` is another name for `expected_output`.
    #[inline]
    pub(crate) fn named(name: &str) -> Option<Self> {
        name.parse().ok().or_else(|| (name == "expected").then_some(Self::ExpectedOutput))
    }
}

impl Case<'_> {
    /// The name of every field.
    pub const FIELDS: &'static [&'static str] = <Field as VariantNames>::VARIANTS;

    /// A field by its public name, as JSON; `None` if there is no such field or it is unknown here.
    pub fn field(&self, name: &str) -> Option<Cow<'_, Value>> {
        self.get(Field::named(name)?)
    }

    /// A field by its public name, or the skip that its absence causes.
    #[inline]
    pub fn require(&self, name: &str) -> Result<Cow<'_, Value>, Unscored> {
        let field = Field::named(name).ok_or_else(|| self.missing(name))?;
        self.get(field).ok_or_else(|| self.missing(field.into()))
    }

    /// The skip for a case that lacks `what`.
    pub fn missing(&self, what: &str) -> Unscored {
        let reason = if self.is_complete() { Reason::MissingInput } else { Reason::PartialTrace };
        reason.because(["the trace has no ", what].concat())
    }

    /// A field as JSON, with `duration` in seconds; `None` if it is unknown in this case.
    pub(crate) fn get(&self, field: Field) -> Option<Cow<'_, Value>> {
        fn cached(
            cell: &Cached<Value>,
            build: impl FnOnce() -> Option<Value>,
        ) -> Option<Cow<'_, Value>> {
            cell.get_or_init(build).map(Cow::Borrowed)
        }
        fn copy<T: Footprint + Serialize>(items: &[T]) -> Option<Value> {
            allowance::take(items.footprint() + items.len() * COLLECTION_BYTES).ok()?;
            Some(json!(items))
        }
        let owned = |value: Value| Some(Cow::Owned(value));
        match field {
            Field::Input => self.input().map(Cow::Borrowed),
            Field::Output => self.output().map(Cow::Borrowed),
            Field::ExpectedOutput => self.expected_output().map(Cow::Borrowed),
            Field::Metadata => Some(Cow::Borrowed(self.metadata())),
            Field::RawInput => self.raw_input().map(Cow::Borrowed),
            Field::RawOutput => self.raw_output().map(Cow::Borrowed),
            Field::Conversation => {
                cached(&self.cold().conversation_json, || copy(self.conversation()?))
            }
            Field::Documents => cached(&self.cold().documents_json, || copy(self.documents()?)),
            Field::Tools => cached(&self.cold().tools_json, || copy(self.tools()?)),
            Field::ToolCalls => cached(&self.cold().tool_calls_json, || self.tool_calls_json()),
            Field::ModelRequests => owned(self.model_requests()?.into()),
            Field::InputTokens => owned(self.input_tokens()?.into()),
            Field::OutputTokens => owned(self.output_tokens()?.into()),
            Field::Model => owned(self.model()?.into()),
            Field::FinishReason => owned(<&str>::from(self.finish_reason()?).into()),
            Field::SessionId => owned(self.session_id()?.into()),
            Field::Duration => owned(self.duration().as_secs_f64().into()),
        }
    }

    fn tool_calls_json(&self) -> Option<Value> {
        let calls = self.tool_calls()?.map(|call| {
            let content = [call.arguments(), call.result()].into_iter().flatten();
            let bytes = content.map(Value::footprint).sum::<usize>() + 3 * COLLECTION_BYTES;
            allowance::take(bytes).ok()?;
            Some(json!({
                "name": call.name,
                "arguments": call.arguments(),
                "failed": call.failed,
                "result": call.result(),
                "span_id": call.span.map(|span| span.id().to_string()),
            }))
        });
        calls.collect()
    }

    /// Where `field` is looked for in the conventions that this case's spans follow.
    pub(crate) fn search(&self, field: Field) -> FieldSearch {
        let stated: &[&str] = match field {
            Field::Input | Field::RawInput => &["input.value"],
            Field::Output | Field::RawOutput => &["output.value"],
            Field::Conversation => &["input.value", "output.value"],
            Field::ExpectedOutput => &["eval.expected_output"],
            Field::Metadata => &["eval.metadata.*"],
            _ => &[],
        };
        let mut search = FieldSearch {
            keys_read: Vec::new(),
            capture_settings: Vec::new(),
            root_only: !self.is_complete(),
            cause: self.cause_of_absence(field),
        };
        if search.cause.is_some() && field != Field::Documents {
            return search;
        }
        if !stated.is_empty() {
            search.keys_read.push(("the root span", stated));
        }
        for help in convention::followed_by(self.tree) {
            let keys = match field {
                Field::Input | Field::RawInput | Field::Conversation => help.input,
                Field::Output | Field::RawOutput => help.output,
                Field::ToolCalls | Field::Tools => help.tools,
                Field::Documents => help.documents,
                Field::InputTokens | Field::OutputTokens => help.tokens,
                Field::Model | Field::ModelRequests => help.model,
                Field::SessionId => help.session,
                Field::ExpectedOutput | Field::Metadata | Field::Duration | Field::FinishReason => {
                    &[]
                }
            };
            if !keys.is_empty() {
                search.keys_read.push((help.name, keys));
            }
        }
        if field.is_content() && self.input().and(self.output()).is_none() {
            let conventions = convention::capture_settings_for(self.tree).into_iter();
            search.capture_settings = conventions.map(|help| (help.name, help.capture)).collect();
        }
        search
    }

    /// Why `field` is unknown, if the cause is neither a missing key nor content capture being off.
    fn cause_of_absence(&self, field: Field) -> Option<String> {
        if !self.is_complete() {
            return None;
        }
        match field {
            Field::Output if self.input().is_some() => {
                let request = self.outline().final_request(self.tree);
                let last = self.tree.node(request.map_or(0, Operation::span));
                let failed = std::iter::once(last).chain(last.ancestors());
                let failed = failed.filter(|span| span.status() == Status::Error).last();
                failed
                    .map(|span| format!("span {} failed before there was an answer", *span))
                    .or_else(|| {
                        (self.finish_reason()? == FinishReason::ToolCall)
                            .then(|| "the model's last reply was a call of a tool".to_owned())
                    })
            }
            Field::Documents => {
                if self.outline().all(GenAiKind::Retriever).next().is_some() {
                    return None;
                }
                let tool = self.tool_calls()?.find(|call| call.result().is_some())?.name;
                Some(format!(
                    "no span is a retriever's; if a tool such as `{tool}` finds the documents, give a judge\n\
                     input_mapping: {{context: \"tool_calls[?@.name == '{tool}'].result\"}}"
                ))
            }
            Field::ModelRequests | Field::InputTokens | Field::OutputTokens
                if !self.outline().has_every_request(self.tree) =>
            {
                Some("one span may cover several requests, and records only the last".to_owned())
            }
            Field::FinishReason if !self.outline().requests.is_empty() => {
                Some("the final request's span does not say why the model stopped".to_owned())
            }
            _ => None,
        }
    }
}

/// Where a field was looked for. It displays as a few lines for people.
#[derive(Debug, Clone)]
pub(crate) struct FieldSearch {
    /// The keys that were read, under the name of their convention.
    pub keys_read: Vec<(&'static str, &'static [&'static str])>,
    /// How to turn content capture on in each convention, if it seems to be off.
    pub capture_settings: Vec<(&'static str, &'static str)>,
    /// Whether spans are missing, so that only the root was read.
    pub root_only: bool,
    /// Why the field is missing, if the trace shows that.
    pub cause: Option<String>,
}

impl fmt::Display for FieldSearch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partial = self.root_only.then(|| "spans are missing, so only the root was read".into());
        let nowhere = (self.keys_read.is_empty() && self.cause.is_none())
            .then(|| "no span follows a convention that records it".to_owned());
        let keys_read = self
            .keys_read
            .iter()
            .map(|(name, keys)| format!("looked in {name}: {}", keys.join(", ")));
        let settings = self
            .capture_settings
            .iter()
            .map(|(name, setting)| format!("to record content with {name}: {setting}"));
        let lines = partial.into_iter().chain(nowhere).chain(keys_read).chain(self.cause.clone());
        let lines: Vec<_> = lines.chain(settings).collect();
        f.write_str(&lines.join("\n"))
    }
}
