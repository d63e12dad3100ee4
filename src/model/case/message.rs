//! A chat message in the one form that every convention is read into.

use serde::Serialize;
use serde_json::Value;

use super::content::{self, Missing, Recorded, parse_if_json};
use crate::util::memory::allowance;

/// Who a message is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Speaker {
    /// The application's instructions.
    System,
    /// The user.
    User,
    /// The model.
    Assistant,
    /// A tool, with its result.
    Tool,
}

impl Speaker {
    /// The speaker for any library's name of a role or message class.
    pub(super) fn named(name: &str) -> Option<Self> {
        const NAMES: [(&str, Speaker); 10] = [
            ("assistant", Speaker::Assistant),
            ("user", Speaker::User),
            ("system", Speaker::System),
            ("tool", Speaker::Tool),
            ("developer", Speaker::System),
            ("human", Speaker::User),
            ("ai", Speaker::Assistant),
            ("model", Speaker::Assistant),
            ("chatbot", Speaker::Assistant),
            ("function", Speaker::Tool),
        ];
        let name =
            name.strip_prefix("MessageRole.").or(name.strip_prefix("AuthorRole.")).unwrap_or(name);
        let name = name.strip_suffix("Chunk").unwrap_or(name);
        let name = name.strip_suffix("Message").unwrap_or(name);
        NAMES.iter().find(|(known, _)| name.eq_ignore_ascii_case(known)).map(|&(_, who)| who)
    }
}

/// One message of a conversation.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Message {
    /// Who it is from.
    pub role: Speaker,
    /// Its text, without reasoning or media.
    pub content: Option<String>,
    /// The calls that the model asks for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<RequestedCall>,
    /// The call that a tool's message answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// Why some of its text is missing, if some is.
    #[serde(skip)]
    pub(super) missing: Option<Missing>,
}

/// A call of a tool, as the model asked for it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RequestedCall {
    /// What the tool's result will refer to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The tool.
    pub name: String,
    /// Text if the model wrote something that is not JSON.
    pub arguments: Option<Value>,
}

impl Message {
    pub(super) fn empty(role: Speaker) -> Self {
        Self { role, content: None, tool_calls: Vec::new(), tool_call_id: None, missing: None }
    }

    pub(super) fn with_text(role: Speaker, text: impl Into<String> + AsRef<str>) -> Self {
        let mut message = Self::empty(role);
        message.add_text(Some(text));
        message
    }

    /// Adds a text part. `None` stands for a part whose text was left out.
    pub(super) fn add_text(&mut self, text: Option<impl Into<String> + AsRef<str>>) {
        let Some(text) = text else { return self.missing = Some(Missing::Redacted) };
        let fitting = allowance::take(text.as_ref().len()).map_err(Missing::from);
        match (fitting.and_then(|()| content::intact(text.as_ref())), &mut self.content) {
            (Err(missing), _) => self.missing = self.missing.max(Some(missing)),
            (Ok(_), None) => self.content = Some(text.into()),
            (Ok(more), Some(content)) => {
                // A model's parts continue one another, even within a sentence.
                if self.role != Speaker::Assistant {
                    content.push('\n');
                }
                content.push_str(more);
            }
        }
    }

    pub(super) fn is_blank(&self) -> bool {
        self.content.is_none() && self.tool_calls.is_empty() && self.missing.is_none()
    }

    /// The text, unless some or all of it is missing.
    pub(super) fn into_text(self) -> Recorded<String> {
        match self.missing {
            Some(missing) => Err(missing),
            None => self.content.ok_or(Missing::Absent),
        }
    }
}

impl RequestedCall {
    /// Whether the model uses this call to return a structured answer, so that no real tool runs.
    pub(super) fn is_answer(&self) -> bool {
        matches!(&*self.name, "final_result" | "set_model_response")
            || self.name.starts_with("final_result_")
    }
}

/// The text of the user's last message.
pub(super) fn last_user_text(messages: Vec<Message>) -> Recorded<String> {
    messages
        .into_iter()
        .rfind(|message| message.role == Speaker::User)
        .ok_or(Missing::Absent)?
        .into_text()
}

/// The answer that a run's messages end in.
pub(super) fn last_answer(mut messages: Vec<Message>) -> Recorded<Value> {
    answer_in(messages.pop().ok_or(Missing::Absent)?)
}

/// The answer in one response. Its messages are either alternative choices or the pieces of one
/// reply.
pub(super) fn first_choice(mut messages: Vec<Message>) -> Recorded<Value> {
    let last_result = messages.iter().rposition(|message| message.role != Speaker::Assistant);
    messages.drain(..last_result.map_or(0, |at| at + 1));
    let calling = messages.iter().position(|message| !message.tool_calls.is_empty());
    let chosen = calling.or_else(|| messages.iter().position(|message| !message.is_blank()));
    answer_in(messages.swap_remove(chosen.ok_or(Missing::Absent)?))
}

/// The answer in one message. Text that comes with a tool call is not an answer.
fn answer_in(message: Message) -> Recorded<Value> {
    if message.role != Speaker::Assistant {
        Err(Missing::Absent)
    } else if message.tool_calls.is_empty() {
        message.into_text().map(|text| parse_if_json(text.into()))
    } else {
        let mut calls = message.tool_calls.into_iter();
        calls.find(|call| call.is_answer()).and_then(|call| call.arguments).ok_or(Missing::Absent)
    }
}
