//! Undoing a body's compression. Nobody asks for any, but a body that comes compressed must still be
//! searched for secrets.

use std::borrow::Cow;
use std::io::{self, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use super::too_big;

/// Decodes one body, piece by piece.
pub(crate) enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

impl Decoder {
    /// How much to decode at a time. It can grow a thousandfold.
    pub(crate) const PIECE: usize = 4 << 10;

    pub(crate) fn of(headers: &HeaderMap) -> Result<Self, &'static str> {
        let codings: Vec<&[u8]> =
            headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes()).collect();
        match codings.join(&b',').to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Ok(Self::Identity),
            b"gzip" | b"x-gzip" => Ok(Self::Gzip(MultiGzDecoder::new(Vec::new()).into())),
            b"deflate" => Ok(Self::Deflate(ZlibDecoder::new(Vec::new()).into())),
            _ => Err("it is compressed in a way that the gate cannot search for secrets"),
        }
    }

    pub(crate) fn decode<'p>(&mut self, piece: &'p [u8]) -> io::Result<Cow<'p, [u8]>> {
        let plain = match self {
            Self::Identity => return Ok(piece.into()),
            Self::Gzip(gzip) => {
                gzip.write_all(piece).and_then(|()| gzip.flush()).map(|()| gzip.get_mut())
            }
            Self::Deflate(zlib) => {
                zlib.write_all(piece).and_then(|()| zlib.flush()).map(|()| zlib.get_mut())
            }
        };
        Ok(std::mem::take(plain?).into())
    }

    /// Fails if the compressed data stopped short of its end.
    pub(crate) fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Identity => Ok(()),
            Self::Gzip(gzip) => gzip.try_finish(),
            Self::Deflate(zlib) => zlib.try_finish(),
        }
    }
}

/// Decodes a body that has all come, to at most `limit` bytes.
pub(super) fn whole(headers: &HeaderMap, body: Vec<u8>, limit: usize) -> Result<Vec<u8>, String> {
    let mut decoder = match Decoder::of(headers) {
        Ok(Decoder::Identity) => return Ok(body),
        _ if body.is_empty() => return Ok(body),
        decoder => decoder?,
    };
    let (mut plain, faulty) = (Vec::new(), |_| "it could not be decompressed");
    for piece in body.chunks(Decoder::PIECE) {
        plain.extend_from_slice(&decoder.decode(piece).map_err(faulty)?);
        if plain.len() > limit {
            return Err(too_big(limit));
        }
    }
    Ok(decoder.finish().map(|()| plain).map_err(faulty)?)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::{GzEncoder, ZlibEncoder};
    use http::HeaderValue;

    use super::*;

    /// A part of a body could end in a part of a secret.
    #[test]
    fn a_body_is_decoded_whole_or_not_at_all() {
        let plain: String = (0..200).map(|number| format!("{number},")).collect();
        let encoders: [(_, Box<dyn Read>); 2] = [
            ("gzip", Box::new(GzEncoder::new(plain.as_bytes(), Compression::fast()))),
            ("deflate", Box::new(ZlibEncoder::new(plain.as_bytes(), Compression::fast()))),
        ];
        for (coding, mut encoder) in encoders {
            let mut body = Vec::new();
            encoder.read_to_end(&mut body).unwrap();
            let headers =
                HeaderMap::from_iter([(CONTENT_ENCODING, HeaderValue::from_static(coding))]);
            assert_eq!(whole(&headers, body.clone(), plain.len()).unwrap(), plain.as_bytes());
            assert_eq!(whole(&headers, body.clone(), 100), Err(too_big(100)));
            for end in 1..body.len() {
                let cut = whole(&headers, body[..end].to_vec(), plain.len());
                assert!(cut.is_err(), "{coding}, cut at {end}");
            }
        }
    }
}
