//! What evaluations add up to: score files, mergeable summaries, and the reports drawn from them.

mod dimensions;
mod line;

pub use dimensions::{DimensionValues, Dimensions};
pub use line::ScoreLine;

/// The start of `text`, with an ellipsis if that is not all of it.
pub(crate) fn shorten(text: &str, most_bytes: usize) -> std::borrow::Cow<'_, str> {
    if text.len() <= most_bytes {
        return text.into();
    }
    [&text[..text.floor_char_boundary(most_bytes)], "…"].concat().into()
}
