//! Reads OTLP from Kafka, which then stands in for the journal.
//!
//! Each thread is a member of the consumer group, and assembles and scores the partitions that it is
//! assigned. `consumers` talks to the cluster. `partition` has no I/O, and hands a partition over
//! without losing spans or scoring fragments.
//!
//! Invariant: an offset is committed only once everything before it has been delivered.

mod config;
#[cfg(not(feature = "kafka"))]
#[path = "disabled.rs"]
mod consumers;
#[cfg(feature = "kafka")]
mod consumers;
#[cfg(feature = "kafka")]
mod partition;
mod topics;

pub(crate) use self::config::KafkaConfig;
pub(crate) use self::consumers::Consumers;
pub(super) use self::consumers::check;
