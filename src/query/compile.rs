//! Compiles a query from the config into conditions, ordered with the cheapest first.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use memchr::memmem::Finder;
use serde_json::{Map, Value, json};

use super::Query;
use super::condition::{Condition, Predicate, Quantifier, Relation};
use super::syntax::{AttributeTest, SpanQuery, Subquery};
use crate::config::{ConfigError, EvalDuration, Node};
use crate::otlp::ByteFilter;

/// Collects conditions, and counts the keys that were written even if they are switched off.
#[derive(Default)]
struct Builder {
    conditions: Vec<(Condition, Box<str>)>,
    keys: usize,
}

impl Builder {
    /// Counts the key if it is present, and passes its value on.
    fn count_key<T>(&mut self, value: Option<T>) -> Option<T> {
        self.keys += usize::from(value.is_some());
        value
    }

    fn push(&mut self, key: &str, value: impl Display, condition: impl Into<Condition>) {
        self.conditions.push((condition.into(), format!("{key}: {value}").into()));
    }

    fn text(&mut self, key: &str, text: Option<String>, test: impl FnOnce(String) -> Predicate) {
        if let Some(text) = self.count_key(text).filter(|text| !text.is_empty()) {
            self.push(key, json!(text), test(text));
        }
    }

    fn map(
        &mut self,
        key: &str,
        map: Option<Map<String, Value>>,
        test: fn(Vec<(String, Value)>) -> Predicate,
    ) {
        if let Some(map) = self.count_key(map).filter(|map| !map.is_empty()) {
            self.push(key, json!(map), test(map.into_iter().collect()));
        }
    }

    fn min(&mut self, key: &str, min: Option<usize>, test: fn(RangeInclusive<usize>) -> Predicate) {
        if let Some(min) = self.count_key(min) {
            self.push(key, min, test(min..=usize::MAX));
        }
    }

    fn max(&mut self, key: &str, max: Option<usize>, test: fn(RangeInclusive<usize>) -> Predicate) {
        if let Some(max) = self.count_key(max) {
            self.push(key, max, test(0..=max));
        }
    }

    fn duration(
        &mut self,
        key: &str,
        limit: Option<EvalDuration>,
        range: fn(Duration) -> RangeInclusive<Duration>,
    ) {
        if let Some(EvalDuration(limit)) = self.count_key(limit) {
            let predicate = Predicate::Duration(range(limit));
            self.push(key, format_args!("{}s", limit.as_secs_f64()), predicate);
        }
    }

    fn nested(&mut self, query: Option<Subquery>) -> Option<Box<Query>> {
        self.count_key(query)?.0
    }

    fn list(
        &mut self,
        key: &str,
        queries: Option<Vec<Query>>,
        condition: fn(Vec<Query>) -> Condition,
    ) {
        if let Some(queries) = self.count_key(queries).filter(|queries| !queries.is_empty()) {
            let text = queries.iter().map(Query::to_string).collect::<Vec<_>>().join(", ");
            self.push(key, format_args!("[{text}]"), condition(queries));
        }
    }
}

impl TryFrom<Node> for Query {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        let written: SpanQuery = node.deserialize()?;
        // A blank value reads as `null`. That would silently drop a `not_` whose body is not
        // indented, or ask for an attribute to be missing.
        if let Some(blank) = node.first_blank() {
            return Err(blank.error(
                "no value; indent what belongs under it, put text that begins with `#` in quotes, \
                 or write `null` if that is meant",
            ));
        }
        Self::try_from(written).map_err(|why| node.error(why))
    }
}

impl TryFrom<SpanQuery> for Query {
    type Error = String;

    fn try_from(mut query: SpanQuery) -> Result<Self, String> {
        let mut builder = Builder::default();
        add_identity(&mut query, &mut builder)?;
        add_measures(&query, &mut builder);
        add_attributes(&mut query, &mut builder)?;
        add_relatives(&mut query, &mut builder);
        let stop = builder.nested(query.stop_recursing_when);
        if let Some(inner) = builder.nested(query.not_) {
            builder.push("not_", inner.to_string(), Condition::Not(inner));
        }
        builder.list("and_", query.and_, Condition::All);
        if builder.keys > 0 && query.or_.as_ref().is_some_and(|queries| !queries.is_empty()) {
            return Err(
                "`or_` cannot stand beside other keys; write `and_: [{or_: [...]}, {...}]`".into(),
            );
        }
        builder.list("or_", query.or_, Condition::Any);
        let Builder { conditions, keys } = builder;
        let parts = conditions.iter().map(|(_, text)| text.to_string());
        let parts = parts.chain(stop.iter().map(|stop| format!("stop_recursing_when: {stop}")));
        let text = format!("{{{}}}", parts.collect::<Vec<_>>().join(", ")).into();
        Ok(Self { conditions, stop, is_blank: keys == 0, text })
    }
}

/// The conditions that identify a span come first, so that an explanation names the span that the
/// user had in mind as the closest.
fn add_identity(query: &mut SpanQuery, builder: &mut Builder) -> Result<(), String> {
    builder.text("name_equals", query.name_equals.take(), Predicate::NameEquals);
    let contains = |part: String| {
        let finder = Box::new(Finder::new(&part).into_owned());
        Predicate::NameContains(ByteFilter::of(part.as_bytes()), finder)
    };
    builder.text("name_contains", query.name_contains.take(), contains);
    if let Some(pattern) = builder.count_key(query.name_matches_regex.take())
        && !pattern.source().is_empty()
    {
        let predicate = Predicate::NameMatches(pattern.anchored()?);
        builder.push("name_matches_regex", json!(pattern.source()), predicate);
    }
    if let Some(role) = builder.count_key(query.has_role) {
        builder.push("has_role", <&str>::from(role), Predicate::Role(role));
    }
    if let Some(kind) = builder.count_key(query.has_kind) {
        builder.push("has_kind", <&str>::from(kind), Predicate::Kind(kind));
    }
    Ok(())
}

fn add_measures(query: &SpanQuery, builder: &mut Builder) {
    use Predicate::{Children, Depth, Descendants};
    builder.min("min_depth", query.min_depth, Depth);
    builder.max("max_depth", query.max_depth, Depth);
    if let Some(status) = builder.count_key(query.has_status).and_then(|wanted| wanted.status()) {
        builder.push("has_status", <&str>::from(status), Predicate::Status(status));
    }
    builder.duration("min_duration", query.min_duration, |min| min..=Duration::MAX);
    builder.duration("max_duration", query.max_duration, |max| Duration::ZERO..=max);
    builder.min("min_descendant_count", query.min_descendant_count, Descendants);
    builder.max("max_descendant_count", query.max_descendant_count, Descendants);
    builder.min("min_child_count", query.min_child_count, Children);
    builder.max("max_child_count", query.max_child_count, Children);
}

fn add_attributes(query: &mut SpanQuery, builder: &mut Builder) -> Result<(), String> {
    if let Some(keys) =
        builder.count_key(query.has_attribute_keys.take()).filter(|keys| !keys.is_empty())
    {
        builder.push("has_attribute_keys", json!(keys), Predicate::AttributeKeys(keys));
    }
    builder.map("has_attributes", query.has_attributes.take(), Predicate::Attributes);
    let resource = query.has_resource_attributes.take();
    builder.map("has_resource_attributes", resource, Predicate::ResourceAttributes);
    if let Some(tests) =
        builder.count_key(query.attribute_matches.take()).filter(|tests| !tests.is_empty())
    {
        let tests: Vec<_> = tests.into_iter().map(|(key, written)| (key, written.0)).collect();
        let text = tests
            .iter()
            .map(|(key, test)| Ok((key, describe(key, test)?)))
            .collect::<Result<Value, String>>()?;
        builder.push("attribute_matches", text, Predicate::AttributeMatches(tests));
    }
    builder.text("has_event", query.has_event.take(), Predicate::Event);
    Ok(())
}

fn describe(key: &str, test: &AttributeTest) -> Result<Value, String> {
    let regex = test.regex.as_ref().map(|pattern| json!(pattern.source()));
    let parts =
        [("regex", regex), ("min", test.min.map(Value::from)), ("max", test.max.map(Value::from))];
    if parts.iter().all(|(_, part)| part.is_none()) {
        return Err(format!("`attribute_matches` needs `regex`, `min` or `max` for `{key}`"));
    }
    if test.min.zip(test.max).is_some_and(|(min, max)| min > max) {
        return Err(format!("`min` is greater than `max` for `{key}`"));
    }
    Ok(parts.into_iter().filter_map(|(name, part)| Some((name, part?))).collect())
}

fn add_relatives(query: &mut SpanQuery, builder: &mut Builder) {
    use Quantifier::{All, No, Some as Any};
    use Relation::{Ancestors, Children, Descendants};
    for (key, inner, quantifier, relation) in [
        ("some_child_has", &mut query.some_child_has, Any, Children),
        ("all_children_have", &mut query.all_children_have, All, Children),
        ("no_child_has", &mut query.no_child_has, No, Children),
        ("some_descendant_has", &mut query.some_descendant_has, Any, Descendants),
        ("all_descendants_have", &mut query.all_descendants_have, All, Descendants),
        ("no_descendant_has", &mut query.no_descendant_has, No, Descendants),
        ("some_ancestor_has", &mut query.some_ancestor_has, Any, Ancestors),
        ("all_ancestors_have", &mut query.all_ancestors_have, All, Ancestors),
        ("no_ancestor_has", &mut query.no_ancestor_has, No, Ancestors),
    ] {
        if let Some(inner) = builder.nested(inner.take()) {
            builder.push(key, inner.to_string(), Condition::Related(quantifier, relation, inner));
        }
    }
}
