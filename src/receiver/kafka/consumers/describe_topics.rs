//! Calls librdkafka's `DescribeTopics`, the only call that gives a topic's id. The `rdkafka` crate does
//! not wrap it.
//!
//! Invariant: every object that librdkafka allocates here has one [`Owned`], which destroys it once.
//! Invariant: what the result event points to is copied before the event is destroyed.

#![allow(unsafe_code, reason = "the rdkafka crate has only raw bindings for this call")]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char, c_int};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

/// Sixteen zero bytes. A broker without topic ids gives this, even if others in its cluster have them.
const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// What the cluster says of one topic. If the broker cannot or may not say, this is the default.
#[derive(Debug, Default, PartialEq)]
pub(super) struct TopicDescription {
    /// The id in Base64, as commits store it. It is empty if the cluster gives none.
    pub id: String,
    pub partition_count: usize,
    /// Whether the cluster says that it has no such topic.
    pub is_missing: bool,
}

/// A librdkafka object, and the function that destroys it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: nothing else owns the object, and the function is its destructor.
            unsafe { self.1(self.0) }
        }
    }
}

/// Describes the topics with these `names`, and blocks for `timeout` at most.
pub(super) fn describe_topics(
    client: &Client<impl ClientContext>,
    names: &BTreeSet<String>,
    timeout: Duration,
) -> KafkaResult<BTreeMap<String, TopicDescription>> {
    let names = names.iter().map(|name| CString::new(name.as_str()));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let millis = c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX);
    let (client, mut error_text) = (client.native_ptr(), [0 as c_char; 128]);
    // SAFETY: the client, the names and `error_text` outlive this block. librdkafka copies the topics
    // and the options, and keeps its own reference to the queue for an answer that comes too late.
    // The result's list holds `count` valid pointers for as long as the event lives.
    unsafe {
        let topics = Owned(
            rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len()),
            rd_kafka_TopicCollection_destroy,
        );
        let options = Owned(
            rd_kafka_AdminOptions_new(
                client,
                rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            ),
            rd_kafka_AdminOptions_destroy,
        );
        let (text, text_size) = (error_text.as_mut_ptr(), error_text.len());
        check(rd_kafka_AdminOptions_set_request_timeout(options.0, millis, text, text_size))?;
        let queue = Owned(rd_kafka_queue_new(client), rd_kafka_queue_destroy);
        rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);
        let event = Owned(rd_kafka_queue_poll(queue.0, millis), rd_kafka_event_destroy);
        // This is null if there is no event.
        let result = rd_kafka_event_DescribeTopics_result(event.0);
        if result.is_null() {
            return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut));
        }
        check(rd_kafka_event_error(event.0))?;
        let mut count = 0;
        let list = rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let described = (0..count).map(|index| *list.add(index)).filter(|topic| !topic.is_null());
        Ok(described.map(|topic| copy_description(topic)).collect())
    }
}

fn check(error: rd_kafka_resp_err_t) -> KafkaResult<()> {
    match error.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(KafkaError::MetadataFetch(code)),
    }
}

/// The topic's name and description.
///
/// # Safety
///
/// `topic` must belong to a result event that is still alive.
unsafe fn copy_description(
    topic: *const rd_kafka_TopicDescription_t,
) -> (String, TopicDescription) {
    // SAFETY: each accessor returns null or a pointer into `topic`, and its strings end with a NUL.
    unsafe {
        let copy = |text: *const c_char| {
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        let name = copy(rd_kafka_TopicDescription_name(topic)).unwrap_or_default();
        let (mut description, error) =
            (TopicDescription::default(), rd_kafka_TopicDescription_error(topic));
        if error.is_null() {
            let id = copy(rd_kafka_Uuid_base64str(rd_kafka_TopicDescription_topic_id(topic)));
            description.id = id.filter(|id| id != NO_ID).unwrap_or_default();
            rd_kafka_TopicDescription_partitions(topic, &mut description.partition_count);
        } else {
            description.is_missing = rd_kafka_error_code(error)
                == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
        }
        (name, description)
    }
}

/// Makes broker 1 the controller of the mock cluster that `client` owns. `DescribeTopics` goes to the
/// controller, and a mock cluster starts without one.
#[cfg(test)]
pub(super) fn elect_mock_controller(client: &Client<impl ClientContext>) {
    // SAFETY: the client is alive, and so is the cluster that it owns.
    unsafe {
        let cluster = rd_kafka_handle_mock_cluster(client.native_ptr());
        assert!(!cluster.is_null());
        rd_kafka_mock_set_controller_id(cluster, 1);
    }
}
