//! Converts between JSON and the interpreter's values.

use std::collections::HashMap;

use cel::ExecutionError;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelOptional, CelString,
    CelUInt, Kind,
};
use cel::common::value::Val;
use serde_json::{Number, Value};

use super::span;

pub(super) type Boxed<'v> = Box<dyn Val + 'v>;

/// Converts `json`, borrowing its strings.
pub(super) fn borrowed(json: &Value) -> Boxed<'_> {
    convert(json, CelString::from, CelMapKey::from)
}

/// Converts `json`, copying its strings.
pub(super) fn owned<'v>(json: &Value) -> Boxed<'v> {
    convert(json, |text| text.to_owned().into(), |key| key.to_owned().into())
}

fn convert<'j, 'v>(
    json: &'j Value,
    string: fn(&'j str) -> CelString<'v>,
    key: fn(&'j str) -> CelMapKey<'v>,
) -> Boxed<'v> {
    match json {
        Value::Null => Box::new(CelNull),
        Value::Bool(boolean) => Box::new(CelBool::from(*boolean)),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(integer), _) => Box::new(CelInt::from(integer)),
            (None, Some(large)) => Box::new(CelUInt::from(large)),
            (None, None) => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(string(text)),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| convert(item, string, key)).collect();
            Box::new(CelList::from(items))
        }
        Value::Object(entries) => {
            let entries =
                entries.iter().map(|(name, item)| (key(name), convert(item, string, key)));
            Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
        }
    }
}

pub(super) fn list<'v>(items: impl Iterator<Item = impl Val + 'v>) -> Boxed<'v> {
    Box::new(CelList::from(items.map(|item| Box::new(item) as Boxed<'v>).collect::<Vec<_>>()))
}

pub(super) fn as_str(value: &dyn Val) -> Option<&str> {
    value.downcast_ref::<CelString>().map(CelString::inner)
}

pub(super) fn unexpected(value: &dyn Val, want: &str) -> ExecutionError {
    let got = value.get_type().name().to_owned();
    ExecutionError::UnexpectedType { got, want: want.to_owned() }
}

/// The items of a list.
pub(super) fn items<'b, 'v>(
    list: &'b (dyn Val + 'v),
) -> Result<impl Iterator<Item = &'b (dyn Val + 'v)>, ExecutionError> {
    match list.get_type().kind() {
        Kind::List => iterate(list),
        _ => Err(unexpected(list, "a list")),
    }
}

/// The keys of a map, sorted. Its own order differs from one process to the next.
pub(super) fn sorted_keys<'v>(map: &(dyn Val + 'v)) -> Result<Boxed<'v>, ExecutionError> {
    let keys =
        iterate(map)?.map(|key| Ok((crate::model::value::text(&to_json(key)?).into_owned(), key)));
    let mut keys: Vec<_> = keys.collect::<Result<_, ExecutionError>>()?;
    keys.sort_by(|a, b| a.0.cmp(&b.0));
    let keys: Vec<_> = keys.into_iter().map(|(_, key)| key.clone_as_boxed()).collect();
    Ok(Box::new(CelList::from(keys)))
}

/// The items of a list, or the keys of a map.
fn iterate<'b, 'v>(
    value: &'b (dyn Val + 'v),
) -> Result<impl Iterator<Item = &'b (dyn Val + 'v)>, ExecutionError> {
    let mut items = value.as_iterable().ok_or_else(|| unexpected(value, "a list"))?.iter();
    Ok(std::iter::from_fn(move || items.next()))
}

/// An integer or a double, as a double.
pub(super) fn as_f64(value: &dyn Val) -> Option<f64> {
    let double = value.downcast_ref::<CelDouble>().map(|double| *double.inner());
    double.or_else(|| Some(as_i64(value)? as f64))
}

pub(super) fn as_i64(value: &dyn Val) -> Option<i64> {
    value.downcast_ref::<CelInt>().map(|integer| *integer.inner())
}

pub(super) fn to_json(value: &dyn Val) -> Result<Value, ExecutionError> {
    let not_json = || unexpected(value, "a finite number, text, boolean, list or map");
    let entry = |key: &dyn Val| {
        let item = value.as_indexer().ok_or_else(not_json)?.get(key)?;
        Ok((crate::model::value::text(&to_json(key)?).into_owned(), to_json(&*item)?))
    };
    let scalar = match value.get_type().kind() {
        Kind::List => return items(value)?.map(to_json).collect(),
        Kind::Map => {
            // A map has no order of its own, and the same case must give the same prompt.
            let mut map: Value =
                iterate(value)?.map(entry).collect::<Result<_, ExecutionError>>()?;
            map.as_object_mut().into_iter().for_each(serde_json::Map::sort_keys);
            return Ok(map);
        }
        _ if span::is_span(value) => {
            return ["span_id", "name"].iter().map(|&key| entry(&CelString::from(key))).collect();
        }
        Kind::NullType => Some(Value::Null),
        Kind::String => as_str(value).map(Value::from),
        Kind::Boolean => value.downcast_ref::<CelBool>().map(|boolean| (*boolean.inner()).into()),
        Kind::Int => value.downcast_ref::<CelInt>().map(|integer| (*integer.inner()).into()),
        Kind::UInt => value.downcast_ref::<CelUInt>().map(|integer| (*integer.inner()).into()),
        Kind::Double => (value.downcast_ref::<CelDouble>())
            .and_then(|double| Number::from_f64(*double.inner()).map(Value::Number)),
        _ => {
            let optional = value.downcast_ref::<CelOptional>().ok_or_else(not_json)?;
            return optional.inner().map_or(Ok(Value::Null), to_json);
        }
    };
    scalar.ok_or_else(not_json)
}
