//! Compresses bodies for sending, and decompresses them within a limit.
//!
//! Invariant: a body over the limit is refused without being held in memory. Apart from a small
//! first attempt, memory is reserved before it is used.

use std::borrow::Cow;
use std::io::{self, Read, Write as _};

use libdeflater::{CompressionError, CompressionLvl, Compressor};

/// How much of a body of unknown size is decompressed before memory is reserved for it.
const FIRST_ATTEMPT: usize = 4 << 20;

/// The longest history that a zstd stream may make the decoder keep: 16 MiB, twice HTTP's limit.
const ZSTD_WINDOW_LOG: u32 = 24;

const SNAPPY_FRAME_MAGIC: &[u8] = b"\xff\x06\x00\x00sNaPpY";

/// How to compress what is sent.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    serde::Deserialize,
    serde::Serialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// Send as is, which costs the least CPU.
    #[serde(alias = "")]
    None,
    /// gzip, which every OTLP receiver accepts.
    #[default]
    Gzip,
    /// zstd: smaller and faster than gzip, where the receiver accepts it.
    Zstd,
    /// Snappy: fast, and less small.
    Snappy,
    /// Snappy in frames, over HTTP.
    #[serde(rename = "x-snappy-framed")]
    SnappyFramed,
    /// zlib, over HTTP.
    Zlib,
    /// zlib under HTTP's name for it.
    Deflate,
    /// LZ4 in frames, over HTTP.
    Lz4,
}

impl Compression {
    /// The value for a `Content-Encoding` header.
    pub(crate) fn content_encoding(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Gzip => Some("gzip"),
            Self::Zstd => Some("zstd"),
            Self::Snappy => Some("snappy"),
            Self::SnappyFramed => Some("x-snappy-framed"),
            Self::Zlib => Some("zlib"),
            Self::Deflate => Some("deflate"),
            Self::Lz4 => Some("lz4"),
        }
    }

    /// Compresses `body` at the fastest level.
    pub fn compress(self, body: &[u8]) -> io::Result<Cow<'_, [u8]>> {
        Ok(match self {
            Self::None => body.into(),
            Self::Gzip => deflate(body, Compressor::gzip_compress)?.into(),
            Self::Zstd => zstd::bulk::compress(body, 1)?.into(),
            Self::Snappy => snap::raw::Encoder::new().compress_vec(body)?.into(),
            Self::SnappyFramed => {
                let mut out = Vec::new();
                snap::read::FrameEncoder::new(body).read_to_end(&mut out)?;
                out.into()
            }
            Self::Zlib | Self::Deflate => deflate(body, Compressor::zlib_compress)?.into(),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(body)?;
                encoder.finish()?.into()
            }
        })
    }
}

/// Compresses `body` with `write`, which chooses between the gzip and the zlib wrapper.
fn deflate(
    body: &[u8],
    write: impl Fn(&mut Compressor, &[u8], &mut [u8]) -> Result<usize, CompressionError>,
) -> io::Result<Vec<u8>> {
    let mut compressor = Compressor::new(CompressionLvl::new(1).unwrap_or_default());
    // The gzip wrapper is the longer of the two.
    let mut out = vec![0; compressor.gzip_compress_bound(body.len())];
    let length = write(&mut compressor, body, &mut out).map_err(io::Error::other)?;
    out.truncate(length);
    out.shrink_to_fit();
    Ok(out)
}

/// How a received body is compressed. Parses from a `Content-Encoding` or `grpc-encoding` header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(ascii_case_insensitive)]
pub enum Coding {
    /// One or more gzip members.
    #[strum(to_string = "gzip", serialize = "x-gzip")]
    Gzip,
    /// One or more zstd frames.
    #[strum(to_string = "zstd")]
    Zstd,
    /// A zlib stream, which HTTP calls `deflate`.
    #[strum(to_string = "zlib", serialize = "deflate")]
    Zlib,
    /// Snappy, as one block or framed.
    #[strum(to_string = "snappy", serialize = "x-snappy-framed")]
    Snappy,
    /// An LZ4 frame.
    #[strum(to_string = "lz4")]
    Lz4,
}

/// Why a body was not decompressed.
#[derive(Debug, thiserror::Error)]
pub enum DecompressError {
    /// It passes the limit, so sending it again is of no use.
    #[error("the body is larger than {0} bytes once decompressed")]
    TooLarge(usize),
    /// The caller could not reserve memory for it now.
    #[error("there is no memory for the decompressed body")]
    NoRoom,
    /// It is damaged, or not in this coding.
    #[error("the body is not valid {0}: {1}")]
    Corrupt(Coding, io::Error),
}

impl Coding {
    /// Decompresses `body` to at most `limit` bytes.
    ///
    /// `reserve` is told the size of the result, and may refuse it. If it is called again, the new
    /// size replaces the earlier one.
    pub(crate) fn decompress(
        self,
        body: &[u8],
        limit: usize,
        mut reserve: impl FnMut(usize) -> bool,
    ) -> Result<Vec<u8>, DecompressError> {
        let corrupt = |error| DecompressError::Corrupt(self, error);
        let mut admit = |size| match size {
            _ if size > limit => Err(DecompressError::TooLarge(limit)),
            _ if reserve(size) => Ok(()),
            _ => Err(DecompressError::NoRoom),
        };
        if self == Self::Snappy && !body.starts_with(SNAPPY_FRAME_MAGIC) {
            admit(snap::raw::decompress_len(body).map_err(|error| corrupt(error.into()))?)?;
            let block = snap::raw::Decoder::new().decompress_vec(body);
            return block.map_err(|error| corrupt(error.into()));
        }
        // A truncated gzip body ends in bytes that are not its size, so a size over the limit is
        // believed only from zstd.
        match self.stated_size(body).filter(|&size| size <= limit || self == Self::Zstd) {
            Some(size) => {
                admit(size)?;
                if let Some(out) = self.read(body, size, size).map_err(corrupt)? {
                    return Ok(out);
                }
            }
            None => {
                let max = FIRST_ATTEMPT.min(limit);
                if let Some(out) = self.read(body, 0, max).map_err(corrupt)? {
                    return admit(out.len()).map(|()| out);
                }
            }
        }
        // The size is unknown or was misstated, so a first pass measures it and keeps nothing.
        let mut measured =
            self.stream(body).map_err(corrupt)?.take((limit as u64).saturating_add(1));
        let size = io::copy(&mut measured, &mut io::sink()).map_err(corrupt)? as usize;
        drop(measured);
        admit(size)?;
        self.read(body, size, size).map_err(corrupt)?.ok_or(DecompressError::TooLarge(limit))
    }

    /// The size that `body` states for one of its members or frames; most bodies have only one.
    fn stated_size(self, body: &[u8]) -> Option<usize> {
        match self {
            Self::Gzip => u32::from_le_bytes(*body.last_chunk()?).try_into().ok(),
            Self::Zstd => zstd::zstd_safe::get_frame_content_size(body).ok()??.try_into().ok(),
            Self::Zlib | Self::Snappy | Self::Lz4 => None,
        }
    }

    /// Decompresses `body`, unless that gives more than `max` bytes.
    fn read(self, body: &[u8], expected: usize, max: usize) -> io::Result<Option<Vec<u8>>> {
        // A zstd frame of known size needs no history buffer, so its window may be of any size.
        if self == Self::Zstd
            && expected > 0
            && let Ok(out) = zstd::bulk::decompress(body, expected)
        {
            return Ok(Some(out));
        }
        let mut stream = self.stream(body)?;
        let mut out = Vec::with_capacity(expected);
        stream.by_ref().take(max as u64).read_to_end(&mut out)?;
        out.shrink_to_fit();
        Ok((stream.read(&mut [0])? == 0).then_some(out))
    }

    fn stream(self, body: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(body)),
            Self::Snappy => Box::new(snap::read::FrameDecoder::new(body)),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(body)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `plain` in every form that senders use.
    fn forms(plain: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
        let compress = |how: Compression, part| how.compress(part).unwrap().into_owned();
        let (front, back) = plain.split_at(plain.len() / 3);
        vec![
            ("gzip", compress(Compression::Gzip, plain)),
            ("GZIP", [front, back].map(|part| compress(Compression::Gzip, part)).concat()),
            ("zstd", compress(Compression::Zstd, plain)),
            ("zstd", [front, back].map(|part| compress(Compression::Zstd, part)).concat()),
            ("zstd", zstd::encode_all(plain, 1).unwrap()),
            ("deflate", compress(Compression::Deflate, plain)),
            ("snappy", compress(Compression::Snappy, plain)),
            ("x-snappy-framed", compress(Compression::SnappyFramed, plain)),
            ("lz4", compress(Compression::Lz4, plain)),
        ]
    }

    #[test]
    fn the_limit_is_exact_and_memory_is_reserved() {
        let plain = b"span ".repeat(2_000);
        for (name, body) in forms(&plain) {
            let coding: Coding = name.parse().unwrap();
            let mut reserved = 0;
            let out = coding.decompress(&body, plain.len(), |size| {
                reserved = size;
                true
            });
            assert_eq!((out.unwrap(), reserved), (plain.clone(), plain.len()), "{name}");
            let over = coding.decompress(&body, plain.len() - 1, |_| true);
            assert!(matches!(over, Err(DecompressError::TooLarge(_))), "{name}");
            let refused = coding.decompress(&body, plain.len(), |_| false);
            assert!(matches!(refused, Err(DecompressError::NoRoom)), "{name}");
        }
    }

    #[test]
    fn a_cut_body_is_corrupt() {
        for (name, body) in forms(&b"span ".repeat(2_000)) {
            let coding: Coding = name.parse().unwrap();
            let cut = coding.decompress(&body[..body.len() - 7], 1 << 20, |_| true);
            assert!(matches!(cut, Err(DecompressError::Corrupt(..))), "{name}: {cut:?}");
        }
    }

    #[test]
    fn a_large_body_of_unstated_size_is_measured_first() {
        let size = FIRST_ATTEMPT + 1000;
        let body = zstd::encode_all(&vec![0; size][..], 1).unwrap();
        assert_eq!(
            Coding::Zstd.decompress(&body, size, |asked| asked == size).unwrap().len(),
            size
        );
        let over = Coding::Zstd.decompress(&body, size - 1, |_| panic!("no memory is needed"));
        assert!(matches!(over, Err(DecompressError::TooLarge(_))));
    }
}
