//! What a remote evaluator gets to see of a trace.
//!
//! Invariant: all trace content in a request comes from [`disclose`], which is given the redacted case.

use serde_json::{Map, Value};

use crate::config::Located;
use crate::evaluator::Input;
use crate::model::case::Case;
use crate::model::score::Unscored;
use crate::otlp::Span;

/// What an experiment's task can record for evaluators, beside the usual fields.
const EXPERIMENT_FIELDS: [&str; 2] = ["attributes", "metrics"];

/// The trace content of one request.
pub(super) struct Content {
    pub name: String,
    pub case: Map<String, Value>,
    pub inputs: Map<String, Value>,
    /// An encoded OTLP request.
    pub spans: Option<Vec<u8>>,
}

/// The mapped inputs, with `fields` or else all that are known, and the span tree if it is wanted.
pub(super) fn disclose(
    input: &Input<'_>,
    fields: Option<&[Located<String>]>,
    with_spans: bool,
) -> Result<Content, Unscored> {
    let case = input.case();
    let required = |name: &str| Ok((name.to_owned(), input.get(name)?.into_owned()));
    let inputs = input.mapped_fields().map(required).collect::<Result<Map<_, _>, Unscored>>()?;
    let fields = match fields {
        Some(names) => {
            let unmapped = names.iter().filter(|name| !inputs.contains_key(name.as_str()));
            unmapped.map(|name| required(name)).collect::<Result<_, _>>()?
        }
        None => {
            let own =
                Case::FIELDS.iter().map(|&name| (name, case.field(name).map(|it| it.into_owned())));
            let recorded = EXPERIMENT_FIELDS.map(|name| (name, case.experiment_value(name)));
            own.chain(recorded)
                .filter_map(|(name, value)| Some((name.to_owned(), value?)))
                .collect()
        }
    };
    let listed = case.trace().expectation().map(|listed| &*listed.name);
    Ok(Content {
        name: listed.or(case.name()).unwrap_or_default().to_owned(),
        case: fields,
        inputs,
        spans: with_spans.then(|| Span::request_of(case.tree().nodes().map(|node| node.span()))),
    })
}
