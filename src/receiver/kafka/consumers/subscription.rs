//! What librdkafka is asked to subscribe to. It matches patterns in POSIX's syntax, which lacks `\d` and more.
//!
//! Invariant: a translated pattern matches every topic that the user's does. Others are passed over later.

use std::collections::BTreeMap;

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use crate::receiver::KafkaConfig;

/// All that a topic's name can hold. `-` is last, where brackets take it literally.
const LETTERS: &str = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz._-";

/// Each name and pattern as librdkafka knows it, with the way it was written.
pub(super) fn of(config: &KafkaConfig) -> BTreeMap<String, String> {
    let translate = |written: String| match regex_syntax::parse(&written) {
        // The `^` that marks a pattern binds only its first alternative.
        Ok(pattern) if written.starts_with('^') => (format!("^.*{}", posix(&pattern)), written),
        _ => (written.clone(), written),
    };
    config.subscription().into_iter().map(translate).collect()
}

fn posix(pattern: &Hir) -> String {
    let one_of = |is_wanted: &dyn Fn(char) -> bool| match String::from_iter(
        LETTERS.chars().filter(|&letter| is_wanted(letter)),
    ) {
        letters if letters.is_empty() => "@".into(),
        letters => format!("[{letters}]"),
    };
    match pattern.kind() {
        HirKind::Literal(text) => {
            text.0.iter().map(|&byte| one_of(&|letter| letter == char::from(byte))).collect()
        }
        HirKind::Class(Class::Unicode(class)) => {
            one_of(&|letter| class.iter().any(|it| (it.start()..=it.end()).contains(&letter)))
        }
        HirKind::Class(Class::Bytes(_)) => ".".into(),
        HirKind::Look(Look::Start) => "^".into(),
        HirKind::Look(Look::End) => "$".into(),
        HirKind::Look(_) | HirKind::Empty => "@?".into(),
        HirKind::Capture(group) => posix(&group.sub),
        HirKind::Repetition(it) => {
            let most = it.max.map(|most| most.to_string()).unwrap_or_default();
            format!("({}){{{},{most}}}", posix(&it.sub), it.min)
        }
        HirKind::Concat(parts) => parts.iter().map(posix).collect(),
        HirKind::Alternation(parts) => {
            format!("({})", Vec::from_iter(parts.iter().map(posix)).join("|"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_put_in_posix_terms() {
        for (written, want) in [
            ("a.b", "a.b"),
            (r"^a\d+?$", "^.*^[a]([0123456789]){1,}$"),
            (r"^(?i)a(?:\.|)", "^.*^[Aa]([.]|@?)"),
            (r"^ab|-\sé{2}", "^.*(^[a][b]|[-]@(@@){2,2})"),
        ] {
            let text = format!("{{traces: {{topics: ['{written}']}}}}");
            let subscription = of(&crate::config::from_str(&text).unwrap());
            assert_eq!(subscription.get(want).map(String::as_str), Some(written));
        }
    }
}
