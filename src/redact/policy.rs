//! Decides which attributes and texts a destination keeps.

use super::content;
use super::masker::Masker;
use crate::otlp::Attribute;
use crate::otlp::schema::Message;

/// A compiled `redact` block.
#[derive(Debug)]
pub(super) struct Policy {
    pub masker: Masker,
    pub drop_content: bool,
    pub keep_attributes: Option<regex::Regex>,
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| it.keep_attributes.as_ref().map(regex::Regex::as_str));
        self.masker == other.masker && self.drop_content == other.drop_content && ours == theirs
    }
}

impl Policy {
    /// Whether text outside attributes, such as a log's body, is kept.
    pub(super) fn keeps_free_text(&self) -> bool {
        !self.drop_content && self.keep_attributes.is_none()
    }

    /// Whether an attribute in an `owner` message is kept.
    pub(super) fn keeps_attribute(&self, owner: &Message, attribute: Attribute<'_>) -> bool {
        let key = attribute.key();
        // The entries of a map are kept or dropped with the attribute that holds the map.
        if self.keeps_free_text() || owner.name == "KeyValueList" || content::is_score(key) {
            return true;
        }
        let describes_sender = matches!(owner.name, "Resource" | "InstrumentationScope");
        let is_content =
            self.drop_content && !describes_sender && content::is_content(key, attribute.value());
        !is_content && (key == "service.name" || self.is_listed(key))
    }

    fn is_listed(&self, key: &str) -> bool {
        self.keep_attributes.as_ref().is_none_or(|listed| listed.is_match(key))
    }

    /// The start of the attribute's value, if only that is kept.
    pub(super) fn kept_prefix<'a>(&self, attribute: Attribute<'a>) -> Option<&'a str> {
        let (key, text) = (attribute.key(), || attribute.value().as_str());
        let is_error = key.ends_with(".error") && content::is_score(key);
        // An error's reason is kept. Its details are dropped whenever an explanation would be.
        if is_error && (self.drop_content || !self.is_listed(key)) {
            text()?.split(':').next()
        } else if self.drop_content && content::is_url(key) {
            text()?.split(['?', '#']).next()
        } else {
            None
        }
    }
}
