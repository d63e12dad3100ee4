//! Where a span comes from: its resource and its instrumentation scope.

use super::indexed_body::{Extent, IndexedBody, OriginHeader};
use super::value::text;
use super::{Attributes, wire};

/// The resource and instrumentation scope of a span.
#[derive(Debug, Clone, Copy)]
pub struct Origin<'a> {
    pub(super) envelopes: &'a [u8],
    pub(super) header: &'a OriginHeader,
}

impl<'a> Origin<'a> {
    /// Equal for equal resources and scopes, within this process.
    #[inline]
    pub fn id(self) -> u64 {
        self.header.id
    }

    /// Equal for equal resources, within this process.
    #[inline]
    pub(crate) fn resource_id(self) -> u64 {
        self.header.resource_id
    }

    /// The resource's `service.name`, or `unknown_service` as SDKs say when there is none.
    pub fn service(self) -> &'a str {
        match text(self.header.service.within(self.envelopes)) {
            "" => "unknown_service",
            name => name,
        }
    }

    /// The resource's attributes.
    pub fn resource(self) -> Attributes<'a> {
        resource_attributes(self.resource_fields())
    }

    /// The name of the instrumentation scope.
    pub fn scope_name(self) -> &'a str {
        text(wire::single(wire::single(self.scope_fields(), 1), 1))
    }

    /// Every encoded field of the span's `ResourceSpans` except `scope_spans`.
    pub(crate) fn resource_fields(self) -> &'a [u8] {
        self.header.resource.within(self.envelopes)
    }

    /// Every encoded field of the span's `ScopeSpans` except `spans`.
    pub(crate) fn scope_fields(self) -> &'a [u8] {
        self.header.scope.within(self.envelopes)
    }

    pub(super) fn copy_into(self, indexed: &mut IndexedBody) -> u32 {
        let mut copy = |part: Extent| {
            Extent::appended(&mut indexed.envelopes, |out| {
                out.extend_from_slice(part.within(self.envelopes))
            })
        };
        let OriginHeader { resource, scope, service, .. } = *self.header;
        let header = OriginHeader {
            resource: copy(resource),
            scope: copy(scope),
            service: copy(service),
            ..*self.header
        };
        indexed.origins.push(header);
        indexed.origins.len() as u32 - 1
    }
}

/// The resource's attributes in a `ResourceSpans` or `ResourceLogs` message.
pub(super) fn resource_attributes(message: &[u8]) -> Attributes<'_> {
    Attributes::new(wire::single(message, 1), 1)
}
