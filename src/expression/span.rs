//! Spans and their attributes as the interpreter sees them: views that read the wire form on demand.

use std::sync::{LazyLock, OnceLock};

use cel::ExecutionError;
use cel::common::traits::{self, Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelInt, CelList, CelMap, CelNull, CelString, Type};
use cel::common::value::{CowVal, Val};
use serde_json::{Value, json};

use super::meter::{charge, charge_bytes, charge_value};
use super::value::{self, Boxed, as_str, unexpected};
use crate::model::case::{Case, Field, Role};
use crate::model::trace::{Node, Trace};
use crate::otlp::{AnyValue, Attribute, Attributes};
use crate::util::clock::Time;

/// A span's own fields. It also has those of the case that it is the root of.
pub(super) const SPAN_FIELDS: [&str; 14] = [
    "name",
    "span_id",
    "trace_id",
    "service",
    "kind",
    "role",
    "status",
    "status_message",
    "start",
    "end",
    "depth",
    "attributes",
    "resource",
    "events",
];
/// The fields that have a fixed set of values. A comparison with any other value is a mistake.
pub(super) const ENUM_FIELDS: [(&str, &[&str]); 3] = [
    ("kind", &["unspecified", "internal", "server", "client", "producer", "consumer"]),
    ("role", &["llm", "tool", "retriever", "agent", "other"]),
    ("status", &["unset", "ok", "error"]),
];
/// The fields that are lists of spans.
pub(super) const RELATIVES: [&str; 3] = ["children", "descendants", "ancestors"];

#[derive(Debug, Clone, Copy)]
pub(super) struct SpanView<'v> {
    pub trace: &'v Trace,
    pub node: Node<'v>,
}

pub(super) fn is_span(value: &dyn Val) -> bool {
    value.get_type() == SpanView::cel_type()
}

impl<'v> SpanView<'v> {
    fn field(self, name: &str) -> Result<Boxed<'v>, ExecutionError> {
        let Self { trace, node } = self;
        let span = node.span();
        let text = |text: &'v str| Box::new(CelString::from(text)) as Boxed<'v>;
        let seconds = |time: Time| json!((time - Time(0)).as_secs_f64());
        let spans = |nodes: &mut dyn Iterator<Item = Node<'v>>| {
            let nodes: Vec<_> = nodes.collect();
            charge(nodes.len())?;
            Ok(value::list(nodes.into_iter().map(|node| Self { trace, node })))
        };
        let json = match name {
            "name" => return Ok(text(span.name())),
            "service" => return Ok(text(span.origin().service())),
            "kind" => return Ok(text(span.kind().into())),
            "status" => return Ok(text(span.status().into())),
            "status_message" => return Ok(text(span.status_message())),
            "attributes" => return Ok(Box::new(AttributesView::new(span.attributes()))),
            "resource" => return Ok(Box::new(AttributesView::new(span.origin().resource()))),
            "children" => return spans(&mut node.children()),
            "descendants" => return spans(&mut node.descendants()),
            "ancestors" => return spans(&mut node.ancestors()),
            "parent" => {
                let parent = node.parent().map(|node| Box::new(Self { trace, node }) as Boxed<'v>);
                return Ok(parent.unwrap_or_else(|| Box::new(CelNull)));
            }
            "role" => {
                return Ok(
                    Role::of(span).map_or_else(|| Box::new(CelNull) as _, |role| text(role.into()))
                );
            }
            "span_id" => span.id().to_string().into(),
            "trace_id" => span.trace_id().to_string().into(),
            "duration" => span.duration().as_secs_f64().into(),
            "start" => seconds(span.start()),
            "end" => seconds(span.end()),
            "depth" => node.depth().into(),
            "events" => {
                charge_bytes(span.bytes().len())?;
                let events = span.events().map(|event| {
                    let attributes = event.attributes().to_json();
                    json!({"name": event.name(), "time": seconds(event.time()), "attributes": attributes})
                });
                events.collect()
            }
            _ => self.case_field(name)?,
        };
        Ok(value::owned(&json))
    }

    fn case_field(self, name: &str) -> Result<Value, ExecutionError> {
        let absent = || ExecutionError::no_such_key(name);
        let field = Field::named(name).ok_or_else(absent)?;
        let subtree = self.node.subtree();
        subtree.spans().iter().try_for_each(|span| charge_bytes(span.bytes().len()))?;
        let copy = Case::over(self.trace, subtree).get(field).ok_or_else(absent)?.into_owned();
        // The copy outlives the scope of the case that it came from.
        let taken = crate::util::memory::allowance::take(crate::model::value::footprint(&copy));
        taken.map(|()| copy).or(Err(ExecutionError::Interrupted))
    }
}

impl Val for SpanView<'_> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("span"));
        &TYPE
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    /// A value that borrows cannot be downcast, so this reads the other span's id through its
    /// indexer.
    fn equals(&self, other: &dyn Val) -> bool {
        let other = other.as_indexer().filter(|_| is_span(other));
        let id = other.and_then(|other| other.get(&CelString::from("span_id")).ok());
        id.is_some_and(|id| as_str(&*id) == Some(&self.node.id().to_string()))
    }

    fn clone_as_boxed<'v>(&self) -> Boxed<'v>
    where
        Self: 'v,
    {
        Box::new(*self)
    }
}

impl Indexer for SpanView<'_> {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let name = as_str(key).ok_or_else(|| unexpected(key, "a field's name"))?;
        Ok(CowVal::Owned(self.field(name)?))
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Boxed<'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

/// A map that converts only the attribute that is asked for.
#[derive(Debug)]
struct AttributesView<'v> {
    attributes: Attributes<'v>,
    /// The iterator returns references, so the keys are stored here.
    keys: OnceLock<CelList<'static>>,
}

impl<'v> AttributesView<'v> {
    fn new(attributes: Attributes<'v>) -> Self {
        Self { attributes, keys: OnceLock::new() }
    }

    /// Every walk over the attributes is charged, since a span may have any number.
    fn walk(&self) -> impl Iterator<Item = Attribute<'v>> {
        const PER_UNIT: usize = 16;
        let charged = |(at, _): &(usize, _)| at % PER_UNIT != PER_UNIT - 1 || charge(1).is_ok();
        self.attributes.iter().enumerate().take_while(charged).map(|(_, attribute)| attribute)
    }

    fn find(&self, key: &dyn Val) -> Result<Option<Attribute<'v>>, ExecutionError> {
        let key = as_str(key).ok_or_else(|| unexpected(key, "an attribute's key"))?;
        Ok(self.walk().find(|attribute| attribute.key_bytes() == key.as_bytes()))
    }
}

impl Val for AttributesView<'_> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        CelMap::cel_type()
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        let both = (other.get_type() == Self::cel_type())
            .then(|| (value::to_json(self), value::to_json(other)));
        matches!(both, Some((Ok(left), Ok(right))) if crate::model::value::equal(&left, &right))
    }

    fn clone_as_boxed<'v>(&self) -> Boxed<'v>
    where
        Self: 'v,
    {
        Box::new(Self::new(self.attributes))
    }
}

impl Indexer for AttributesView<'_> {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        let absent = || ExecutionError::no_such_key(as_str(key).unwrap_or_default());
        Ok(match self.find(key)?.ok_or_else(absent)?.value() {
            AnyValue::Str(text) => {
                charge_bytes(text.len())?;
                CowVal::owned(CelString::from(text))
            }
            other => {
                let copy = value::owned(&other.to_json());
                charge_value(&*copy)?;
                CowVal::Owned(copy)
            }
        })
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Boxed<'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

impl Container for AttributesView<'_> {
    fn contains(&self, key: &dyn Val) -> Result<bool, ExecutionError> {
        Ok(self.find(key)?.is_some())
    }
}

impl Sizer for AttributesView<'_> {
    fn size(&self) -> CelInt {
        (self.walk().count() as i64).into()
    }
}

impl Iterable for AttributesView<'_> {
    fn iter<'b, 'v>(&'b self) -> Box<dyn traits::Iterator<'b, 'v> + 'b>
    where
        Self: 'v,
    {
        let key = |attribute: Attribute<'_>| value::owned(&attribute.key().into());
        Iterable::iter(self.keys.get_or_init(|| self.walk().map(key).collect::<Vec<_>>().into()))
    }
}
