//! Whether the pipeline would accept data, for `/readyz` and the live page.

use std::sync::Arc;

use parking_lot::Mutex;

type Probe = dyn Fn() -> Result<(), String> + Send + Sync;

/// The pipeline's readiness. Until it is given a probe, it says that evalcol is starting.
#[derive(Clone, Default)]
pub(crate) struct Readiness(Arc<Mutex<Option<Box<Probe>>>>);

impl Readiness {
    /// From now on, `probe` says whether senders would be accepted, or why not.
    pub(crate) fn set_probe(&self, probe: impl Fn() -> Result<(), String> + Send + Sync + 'static) {
        *self.0.lock() = Some(Box::new(probe));
    }

    /// Says why senders would be refused, if they would.
    pub(crate) fn check(&self) -> Result<(), String> {
        self.0.lock().as_ref().map_or(Err("evalcol is starting".into()), |probe| probe())
    }
}
