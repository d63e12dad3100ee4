//! Finds the redaction of a backend that has no `redact` of its own.
//!
//! An explanation may quote what was hidden from the spans, so a backend hides what its spans hide.
//!
//! Invariant: nothing is guessed. If the spans may be redacted in more than one way, it is an error.

use super::{Destination, ExporterConfig};
use crate::config::Components;
use crate::redact::Redaction;

/// The redaction of `config`, which is one of `all`. `None` if it shows no text of a trace.
pub(super) fn redaction_of(
    config: &ExporterConfig,
    all: &Components<ExporterConfig>,
) -> Result<Option<Redaction>, String> {
    let own = config.exporter();
    if !own.borrows_redaction() {
        return Ok(own.redaction().cloned());
    }
    let servers = own.destinations();
    let is_ours = |to: &Destination| {
        let mut bases = servers.iter().map(|server| server.address.trim_end_matches('/'));
        bases.any(|base| to.address.strip_prefix(base).is_some_and(|path| path.starts_with('/')))
    };
    let routes = all.iter().filter_map(|(id, other)| {
        let to = other.exporter().destinations().into_iter().find(Destination::gets_spans)?;
        Some((id, other.exporter().redaction()?, is_ours(&to)))
    });
    let (direct, indirect): (Vec<_>, Vec<_>) = routes.partition(|(.., is_direct)| *is_direct);
    let candidates = if direct.is_empty() { &indirect } else { &direct };
    let Some((id, redaction, _)) = candidates.iter().find(|(_, it, _)| !it.is_off()) else {
        return Ok(Some(Redaction::default()));
    };
    if !direct.is_empty() && direct.iter().all(|(_, other, _)| other == redaction) {
        return Ok(Some((*redaction).clone()));
    }
    Err(format!(
        "`{id}` redacts spans, and evalcol cannot tell whether they are the ones that this server \
         gets; an explanation may quote what they hide, so repeat that `redact` here, or write \
         `redact: none`"
    ))
}
