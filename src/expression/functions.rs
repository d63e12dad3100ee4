//! The functions that an expression can call.
//!
//! Invariant: a function's work is linear in its arguments, which are metered, or else the function
//! charges for the extra work before doing it. The functions of CEL's extensions that break this
//! rule are not offered.

use std::any::Any;
use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use cel::common::ast::operators::{ADD, DIVIDE, MULTIPLY, SUBSTRACT};
use cel::common::functions::Function;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelNull, CelOptional, CelString, DYN_TYPE, INT_TYPE, Kind,
    Type,
};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError, extensions};

use super::macros;
use super::meter::{charge, charge_bytes, charge_value};
use super::value::{self, Boxed, as_f64, as_i64, as_str, items, unexpected};
use crate::query::Pattern;

/// The interpreter's functions that may be called.
pub(super) const CEL_FUNCTIONS: &[&str] = &[
    "size",
    "contains",
    "startsWith",
    "endsWith",
    "int",
    "uint",
    "double",
    "string",
    "bool",
    "type",
    "dyn",
    "timestamp",
    "getFullYear",
    "getMonth",
    "getDate",
    "getDayOfWeek",
    "getHours",
    "getMinutes",
    "lowerAscii",
    "upperAscii",
    "trim",
    "substring",
    "flatten",
    "slice",
    "reverse",
    "hasValue",
    "value",
    "or",
    "orValue",
    "optional.of",
    "optional.none",
    "math.abs",
    "math.ceil",
    "math.floor",
    "math.round",
    "math.sqrt",
];

/// evalcol's functions, each with its arity. `compile` rewrites `x.f(y)` and `f(x, y)` to `@f(x,
/// y)`.
pub(super) const CUSTOM_FUNCTIONS: &[(&str, usize, Function)] = &[
    ("sum", 1, sum),
    ("min", 1, |arguments| extreme(arguments, Ordering::Less)),
    ("max", 1, |arguments| extreme(arguments, Ordering::Greater)),
    ("distinct", 1, distinct),
    ("sort", 1, sort),
    ("join", 1, join),
    ("join", 2, join),
    ("split", 2, split),
    ("replace", 3, replace),
    ("lower", 1, |arguments| Ok(string(text(&arguments, 0)?.to_lowercase()))),
    ("matches", 2, matches),
    ("json", 1, parse_json),
    ("text", 1, as_text),
];

/// Passes a value on, and charges for its size.
pub(super) const METER_VALUE: &str = "@weigh";
/// Like [`METER_VALUE`] for a loop's range. It also charges its second argument for each item.
pub(super) const METER_LOOP: &str = "@loop";
/// The value of an optional, or else `null`.
pub(super) const OR_NULL: &str = "@or_null";
/// The item of a list that is this far from its end, for `list[-1]`.
pub(super) const FROM_END: &str = "@from_end";

/// The replacements for CEL's arithmetic operators, which refuse to mix an integer with a double.
const ARITHMETIC: [(&str, usize, Function); 4] = [
    (ADD, 2, |both| {
        operate(both, "add", |a, b| Some(a.as_adder()?.add(b).map(CowVal::into_owned)))
    }),
    (SUBSTRACT, 2, |both| {
        operate(both, "sub", |a, b| Some(a.as_subtractor()?.sub(b).map(CowVal::into_owned)))
    }),
    (MULTIPLY, 2, |both| {
        operate(both, "mul", |a, b| Some(a.as_multiplier()?.mul(b).map(CowVal::into_owned)))
    }),
    (DIVIDE, 2, |both| {
        operate(both, "div", |a, b| Some(a.as_divider()?.div(b).map(CowVal::into_owned)))
    }),
];

pub(super) static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(environment().expect("no name is declared twice")));

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    for extension in
        [extensions::bindings, extensions::strings, extensions::lists, extensions::math]
    {
        env.add_extension(extension)?;
    }
    macros::all().try_for_each(|expansion| env.add_macro(expansion))?;
    let internal: [(&str, usize, Function); 4] = [
        (METER_VALUE, 1, meter_value),
        (FROM_END, 2, from_end),
        (METER_LOOP, 2, meter_loop),
        (OR_NULL, 1, or_null),
    ];
    for &(name, arity, function) in CUSTOM_FUNCTIONS.iter().chain(&internal).chain(&ARITHMETIC) {
        let name = format!("@{}", name.trim_start_matches('@'));
        let any_types: Vec<_> = (0..arity).map(|_| DYN_TYPE).collect();
        env.add_overload(&name, &format!("{name}/{arity}"), any_types, function)?;
    }
    // JSON does not tell `3` from `3.0`.
    for name in ["math.ceil", "math.floor", "math.round"] {
        env.add_overload(name, &format!("{name}/int"), vec![INT_TYPE], as_double)?;
    }
    Ok(env)
}

type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Returned<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn text<'a>(arguments: &'a Arguments<'_, '_>, at: usize) -> Result<&'a str, ExecutionError> {
    as_str(&*arguments[at]).ok_or_else(|| unexpected(&*arguments[at], "text"))
}

fn string<'b, 'v>(text: String) -> CowVal<'b, 'v> {
    CowVal::owned(CelString::from(text))
}

fn meter_value<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    charge_value(&*arguments[0]).map(|()| arguments.swap_remove(0))
}

fn as_double<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let number = as_f64(&*arguments[0]).ok_or_else(|| unexpected(&*arguments[0], "a number"))?;
    Ok(CowVal::owned(CelDouble::from(number)))
}

fn meter_loop<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let iterations = arguments[0].as_sizer().map_or(0, |range| *range.size().inner());
    let units_per_item = as_i64(&*arguments[1]).unwrap_or(1);
    charge(iterations.saturating_mul(units_per_item) as usize)?;
    if arguments[0].get_type().kind() == Kind::Map {
        arguments[0] = CowVal::Owned(value::sorted_keys(&*arguments[0])?);
    }
    // The interpreter copies each item as it comes to it.
    meter_value(arguments)
}

fn or_null<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let optional = arguments[0].downcast_ref::<CelOptional>();
    let inner = optional.and_then(|optional| optional.inner());
    Ok(inner.map_or_else(|| CowVal::owned(CelNull), |inner| CowVal::Owned(inner.clone_as_boxed())))
}

fn from_end<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let list = arguments[0].downcast_ref::<CelList>().map(|list| list.len() as i64);
    let length = list.ok_or_else(|| unexpected(&*arguments[0], "a list"))?;
    let back = as_i64(&*arguments[1]).unwrap_or(0);
    let indexer = arguments[0].as_indexer().ok_or_else(|| unexpected(&*arguments[0], "a list"))?;
    Ok(CowVal::Owned(indexer.get(&CelInt::from(length - back))?.into_owned()))
}

/// Applies an operator, to doubles if either operand is one: JSON does not tell `3` from `3.0`.
fn operate<'b, 'v>(
    mut operands: Arguments<'b, 'v>,
    operator: &'static str,
    apply: impl Fn(&(dyn Val + 'v), &(dyn Val + 'v)) -> Option<Result<Boxed<'v>, ExecutionError>>,
) -> Returned<'b, 'v> {
    if operands.iter().any(|operand| operand.downcast_ref::<CelDouble>().is_some()) {
        for operand in &mut operands {
            if let Some(integer) = operand.downcast_ref::<CelInt>() {
                *operand = CowVal::owned(CelDouble::from(*integer.inner() as f64));
            }
        }
    }
    let (left, right) = (&*operands[0], &*operands[1]);
    let shown = |operand: &dyn Val| operand.try_into().unwrap_or(cel::Value::Null);
    let unsupported =
        || ExecutionError::UnsupportedBinaryOperator(operator, shown(left), shown(right));
    apply(left, right).ok_or_else(unsupported)?.map(CowVal::Owned)
}

/// The sum is an integer if every item is one.
fn sum<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let (mut whole, mut total) = (Some(0_i64), 0.0);
    for item in items(&*arguments[0])? {
        total += as_f64(item).ok_or_else(|| unexpected(item, "a number"))?;
        whole = whole.zip(as_i64(item)).and_then(|(whole, integer)| whole.checked_add(integer));
    }
    Ok(whole.map_or_else(
        || CowVal::owned(CelDouble::from(total)),
        |whole| CowVal::owned(CelInt::from(whole)),
    ))
}

/// The minimum or the maximum, or `null` for an empty list.
fn extreme<'b, 'v>(arguments: Arguments<'b, 'v>, wanted: Ordering) -> Returned<'b, 'v> {
    let mut best = None;
    for item in items(&*arguments[0])? {
        let comparer = item.as_comparer().ok_or_else(|| unexpected(item, "a number or text"))?;
        if best.map(|best| comparer.compare(best)).transpose()?.is_none_or(|order| order == wanted)
        {
            best = Some(item);
        }
    }
    Ok(best.map_or_else(|| CowVal::owned(CelNull), |best| CowVal::Owned(best.clone_as_boxed())))
}

fn distinct<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let (mut seen, mut kept) = (foldhash::HashSet::default(), Vec::new());
    for item in items(&*arguments[0])? {
        let key = match item.downcast_ref::<CelDouble>() {
            // This writes `1.0` as `1`, which it equals.
            Some(double) => double.inner().to_string(),
            None => value::to_json(item)?.to_string(),
        };
        if seen.insert(key) {
            kept.push(item.clone_as_boxed());
        }
    }
    Ok(CowVal::owned(CelList::from(kept)))
}

/// Sorts strings or numbers. The interpreter's own `sort` refuses to mix integers with doubles.
fn sort<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let mut sorted: Vec<_> = items(&*arguments[0])?.collect();
    if sorted.iter().all(|item| as_str(*item).is_some()) {
        sorted.sort_by_key(|item| as_str(*item));
    } else if let Some(other) = sorted.iter().find(|item| as_f64(**item).is_none()) {
        return Err(unexpected(*other, "only numbers or only text"));
    } else {
        let double = |item| as_f64(item).unwrap_or_default();
        // Large integers that differ can be the same double.
        sorted.sort_by(|&a, &b| double(a).total_cmp(&double(b)).then(as_i64(a).cmp(&as_i64(b))));
    }
    let sorted: Vec<_> = sorted.into_iter().map(|item| item.clone_as_boxed()).collect();
    Ok(CowVal::owned(CelList::from(sorted)))
}

fn join<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let separator = if arguments.len() > 1 { text(&arguments, 1)? } else { "" };
    let parts =
        items(&*arguments[0])?.map(|item| as_str(item).ok_or_else(|| unexpected(item, "text")));
    let parts: Vec<_> = parts.collect::<Result<_, _>>()?;
    charge_bytes(parts.len().saturating_mul(separator.len()))?;
    Ok(string(parts.join(separator)))
}

fn split<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let (whole, separator) = (text(&arguments, 0)?, text(&arguments, 1)?);
    let parts = || whole.split(separator).filter(|part| !separator.is_empty() || !part.is_empty());
    charge_bytes(parts().count() * super::meter::BYTES_PER_UNIT)?;
    Ok(CowVal::Owned(value::list(parts().map(|part| CelString::from(part.to_owned())))))
}

fn replace<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let (whole, old, new) = (text(&arguments, 0)?, text(&arguments, 1)?, text(&arguments, 2)?);
    charge_bytes(whole.matches(old).count().saturating_mul(new.len()))?;
    Ok(string(whole.replace(old, new)))
}

fn matches<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let pattern = arguments[1].downcast_ref::<CompiledPattern>();
    let CompiledPattern(pattern) =
        pattern.ok_or_else(|| unexpected(&*arguments[1], "a pattern"))?;
    Ok(CowVal::owned(CelBool::from(pattern.regex().is_match(text(&arguments, 0)?.as_bytes()))))
}

/// A value that is not a string has been parsed already, so it is returned unchanged.
fn parse_json<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let Some(text) = as_str(&*arguments[0]) else { return Ok(arguments.swap_remove(0)) };
    // Each comma or bracket can become an item.
    charge(text.bytes().filter(|byte| b",[{".contains(byte)).count())?;
    let parsed = crate::model::value::parse(text);
    Ok(CowVal::Owned(value::owned(
        &parsed.map_err(|error| ExecutionError::function_error("json", error))?,
    )))
}

fn as_text<'b, 'v>(arguments: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    Ok(string(crate::model::value::text(&value::to_json(&*arguments[0])?).into_owned()))
}

/// The pattern of a `matches`, compiled with the expression and not at every call.
#[derive(Debug, Clone)]
pub(super) struct CompiledPattern(pub Arc<Pattern>);

impl StaticVal for CompiledPattern {}

impl Val for CompiledPattern {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("pattern"));
        &TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Boxed<'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
