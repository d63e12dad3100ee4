//! A chat message in the one form that every convention is read into.

use serde::Serialize;
use serde_json::Value;

use super::reading::{self, Gap, Reading};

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
    pub(super) gap: Option<Gap>,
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
        Self { role, content: None, tool_calls: Vec::new(), tool_call_id: None, gap: None }
    }

    pub(super) fn saying(role: Speaker, text: impl Into<String> + AsRef<str>) -> Self {
        let mut message = Self::empty(role);
        message.add_text(Some(text));
        message
    }

    /// Adds a text part; `None` is one whose text was left out.
    pub(super) fn add_text(&mut self, text: Option<impl Into<String> + AsRef<str>>) {
        let Some(text) = text else { return self.gap = Some(Gap::Redacted) };
        match (reading::intact(text.as_ref()), &mut self.content) {
            (Err(gap), _) => self.gap = self.gap.max(Some(gap)),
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
        self.content.is_none() && self.tool_calls.is_empty() && self.gap.is_none()
    }

    /// The whole text.
    pub(super) fn into_text(self) -> Reading<String> {
        match self.gap {
            Some(gap) => Err(gap),
            None => self.content.ok_or(Gap::Absent),
        }
    }
}

impl RequestedCall {
    /// Whether this is how the model hands over a structured answer, rather than a tool's call.
    pub(super) fn is_answer(&self) -> bool {
        matches!(&*self.name, "final_result" | "set_model_response")
            || self.name.starts_with("final_result_")
    }
}
