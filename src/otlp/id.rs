//! Trace and span ids. They print and parse as hex, and all zeroes means "none".

use std::fmt;
use std::str::FromStr;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $integer:ty, $length:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        pub struct $name(pub [u8; $length]);

        impl $name {
            /// The id in these bytes, if they have the right length.
            #[inline]
            pub(crate) fn from_slice(bytes: &[u8]) -> Option<Self> {
                bytes.try_into().ok().map(Self)
            }

            /// The id as a big-endian number.
            #[inline]
            pub fn number(self) -> $integer {
                <$integer>::from_be_bytes(self.0)
            }

            /// Whether this is the all-zero id, which names nothing.
            #[inline]
            pub(crate) fn is_none(self) -> bool {
                self.number() == 0
            }
        }

        impl From<$integer> for $name {
            fn from(number: $integer) -> Self {
                Self(number.to_be_bytes())
            }
        }

        impl Ord for $name {
            #[inline]
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                self.number().cmp(&other.number())
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl std::hash::Hash for $name {
            #[inline]
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                <$integer>::from_ne_bytes(self.0).hash(state);
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:0width$x}", self.number(), width = 2 * $length)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match <$integer>::from_str_radix(text, 16) {
                    Ok(number) if text.len() == 2 * $length && !text.starts_with('+') => Ok(number.into()),
                    _ => Err(format!("expected an id of {} hex digits", 2 * $length)),
                }
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

id!(
    /// Names a trace.
    TraceId, u128, 16
);
id!(
    /// Names a span within its trace.
    SpanId, u64, 8
);
