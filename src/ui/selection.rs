//! What a URL asks for, and the links that keep it.
//!
//! Invariant: all the state of the page is in its URL, and links are relative, so the page also
//! works under a proxy's path.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;

use crate::otlp::TraceId;
use crate::report::Comparison;
use crate::util::clock::Time;

/// What a filter's key starts with.
pub(super) const FILTER_PREFIX: &str = "where.";
/// The other keys that every view takes.
pub(super) const SHARED_KEYS: [&str; 3] = ["range", "to", "by"];

#[derive(Debug, Clone)]
pub(crate) struct Selection {
    pub range: Duration,
    /// When the range ends. `None` means now.
    pub end: Option<Time>,
    /// The value to keep of each dimension. An empty one selects the cases that have none.
    pub filters: IndexMap<String, String>,
    /// The drop that a comparison has to rule out.
    pub tolerance: f64,
    pairs: IndexMap<String, String>,
}

impl Selection {
    pub(crate) fn last(range: Duration) -> Self {
        let (filters, pairs) = <_>::default();
        Self { range, end: None, filters, tolerance: Comparison::TOLERANCE, pairs }
    }

    /// Reads a query string. An error is a message for the reader.
    pub(super) fn parse(query: &str) -> Result<Self, String> {
        let pairs: IndexMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let range = humantime::parse_duration(pairs.get("range").map_or("1h", String::as_str));
        let range = range.map_err(|_| "`range` must be a duration such as 15m, 6h or 7d.")?;
        let end = pairs.get("to").map(|time| {
            let nanos = time.parse::<Timestamp>().ok().map(Timestamp::as_nanosecond);
            let nanos = nanos.and_then(|nanos| u64::try_from(nanos).ok());
            nanos.map(Time).ok_or("`to` must be a time such as 2026-05-01T12:00:00Z.")
        });
        let tolerance = pairs.get("tolerance").map(|text| Comparison::parse_tolerance(text));
        let tolerance = tolerance.transpose()?.unwrap_or(Comparison::TOLERANCE);
        let filters = pairs.iter();
        let filters = filters.filter_map(|(key, value)| {
            Some((key.strip_prefix(FILTER_PREFIX)?.into(), value.clone()))
        });
        Ok(Self { range, end: end.transpose()?, filters: filters.collect(), tolerance, pairs })
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.pairs.get(key).map(String::as_str)
    }

    /// The URL of `view` with its `own` keys, and with the same time range and filters.
    pub(super) fn url(&self, view: &str, own: &[(&str, &str)]) -> String {
        let is_shared = |key: &str| SHARED_KEYS.contains(&key) || key.starts_with(FILTER_PREFIX);
        let shared = self.pairs().filter(|(key, _)| is_shared(key));
        format!("./{view}{}", query(own.iter().copied().chain(shared)))
    }

    pub(super) fn evaluator_url(&self, name: &str) -> String {
        self.url("evaluator", &[("name", name)])
    }

    pub(super) fn trace_url(&self, id: TraceId) -> String {
        self.url("trace", &[("id", &id.to_string())])
    }

    /// The URL of this view with some keys set or removed.
    pub(super) fn url_with(&self, changes: &[(&str, Option<&str>)]) -> String {
        let kept =
            self.pairs().filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
        let set = changes.iter().filter_map(|&(key, value)| Some((key, value?)));
        Some(query(kept.chain(set))).filter(|it| !it.is_empty()).unwrap_or("?".into())
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

fn query<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let text = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if text.is_empty() { text } else { format!("?{text}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_keep_the_time_and_filters_and_escape_their_values() {
        let selection = Selection::parse("name=a&range=6h&where.model=x%26y").unwrap();
        assert_eq!((selection.range.as_secs(), &selection.filters["model"][..]), (21_600, "x&y"));
        assert_eq!(
            selection.url("trace", &[("id", "1 #")]),
            "./trace?id=1+%23&range=6h&where.model=x%26y"
        );
        assert_eq!(
            selection.url_with(&[("where.model", None), ("range", Some("7d"))]),
            "?name=a&range=7d"
        );
        assert_eq!(Selection::parse("tolerance=0.1").unwrap().tolerance, 0.1);
        assert!(Selection::parse("tolerance=5").unwrap_err().contains("write 0.05"));
        assert!(Selection::parse("range=6").unwrap_err().contains("`range`"));
        assert!(Selection::parse("to=yesterday").unwrap_err().contains("`to`"));
    }
}
