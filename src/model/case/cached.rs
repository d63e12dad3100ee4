//! A field that is worked out once, within the case's [`allowance`].
//!
//! Invariant: a field that was refused memory has no value, not even a fallback. Every read of it
//! fails the reader's attempt, so that no evaluator takes it for absent.

use std::cell::OnceCell;

use serde_json::Value;

use super::convention::Usage;
use super::{Message, RequestedCall, Tool, ToolCallData};
use crate::model::value;
use crate::util::memory::allowance::{self, TooLarge};

#[derive(Debug)]
pub(super) struct Cached<T>(OnceCell<Result<Option<T>, TooLarge>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(OnceCell::new())
    }
}

impl<T> From<Option<T>> for Cached<T> {
    fn from(known: Option<T>) -> Self {
        Self(Ok(known).into())
    }
}

impl<T: Footprint> Cached<T> {
    pub(super) fn is_set(&self) -> bool {
        self.0.get().is_some()
    }

    #[inline]
    pub(super) fn get_or_init(&self, build: impl FnOnce() -> Option<T>) -> Option<&T> {
        let field = self.0.get_or_init(|| {
            let field = allowance::attempt(build)?;
            allowance::keep(field.footprint()).map(|()| field)
        });
        field.as_ref().map_err(|_| allowance::refuse()).ok()?.as_ref()
    }
}

/// Something that holds memory on the heap.
pub(super) trait Footprint {
    /// Roughly how many bytes it holds.
    fn footprint(&self) -> usize;
}

impl<T: Footprint> Footprint for Option<T> {
    fn footprint(&self) -> usize {
        self.as_ref().map_or(0, T::footprint)
    }
}

impl<T: Footprint> Footprint for [T] {
    fn footprint(&self) -> usize {
        size_of_val(self) + self.iter().map(T::footprint).sum::<usize>()
    }
}

impl<T: Footprint> Footprint for Vec<T> {
    fn footprint(&self) -> usize {
        self[..].footprint()
    }
}

impl Footprint for String {
    fn footprint(&self) -> usize {
        self.len()
    }
}

impl Footprint for Value {
    fn footprint(&self) -> usize {
        value::footprint(self)
    }
}

impl Footprint for Message {
    fn footprint(&self) -> usize {
        self.content.footprint() + self.tool_calls.footprint()
    }
}

impl Footprint for RequestedCall {
    fn footprint(&self) -> usize {
        self.name.len() + self.arguments.footprint()
    }
}

impl Footprint for Tool {
    fn footprint(&self) -> usize {
        self.name.len() + self.description.footprint() + self.parameters.footprint()
    }
}

/// A call's arguments and result are cached, and so counted, by themselves.
impl Footprint for ToolCallData {
    fn footprint(&self) -> usize {
        0
    }
}

impl Footprint for Usage {
    fn footprint(&self) -> usize {
        0
    }
}
