//! The content coding of a request's body.

use std::io::{self, Read, Write};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http::{
    HeaderMap, StatusCode,
    header::{CONTENT_ENCODING, TRANSFER_ENCODING},
};

use super::{
    Rejection,
    budget::{MAX_BODY_BYTES, Reservation},
};

/// Whether the body is in gzip. Any other coding is rejected, because an event has no attribute to record it for its
/// readers.
pub(super) fn is_gzip(headers: &HeaderMap) -> Result<bool, Rejection> {
    let values = headers.get_all(CONTENT_ENCODING).into_iter().chain(headers.get_all(TRANSFER_ENCODING));
    let is_any = |coding: &[u8], names: &[&str]| names.iter().any(|it| coding.eq_ignore_ascii_case(it.as_bytes()));
    let codings = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
    let mut codings = codings.filter(|coding| !is_any(coding, &["", "identity", "chunked"]));
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        (Some(coding), None) if is_any(coding, &["gzip", "x-gzip"]) => Ok(true),
        _ => Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body with the encoding gzip, or with none".to_owned())),
    }
}

/// Decompresses `body`. It measures the result first, so that no memory is used before `reservation` covers it.
pub(super) async fn gunzip(body: Bytes, reservation: &mut Reservation<'_>) -> Result<Bytes, Rejection> {
    if body.is_empty() {
        return Ok(body);
    }
    let size = decode(&body, &mut io::sink())?;
    reservation.cover(size).await?;
    let mut decoded = Vec::with_capacity(size as usize);
    decode(&body, &mut decoded)?;
    Ok(decoded.into())
}

/// Decompresses `body` into `to`, and stops one byte past the size limit.
fn decode(body: &[u8], to: &mut impl Write) -> Result<u64, Rejection> {
    io::copy(&mut MultiGzDecoder::new(body).take(u64::from(MAX_BODY_BYTES) + 1), to)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("the body is not valid gzip: {error}")))
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use flate2::{Compression, write::GzEncoder};

    use super::{super::budget::BodyBudget, *};

    fn gzip(data: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(data).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn only_one_layer_of_gzip_is_taken() {
        for (content, transfer, expected) in [
            ("identity", "chunked", Ok(false)),
            (" GZip", "chunked", Ok(true)),
            ("", "x-gzip, chunked", Ok(true)),
            ("br", "", Err(415)),
            ("gzip, gzip", "", Err(415)),
            ("gzip", "deflate, chunked", Err(415)),
        ] {
            let pairs = [(CONTENT_ENCODING, content), (TRANSFER_ENCODING, transfer)];
            let headers = HeaderMap::from_iter(pairs.map(|(name, value)| (name, value.parse().unwrap())));
            assert_eq!(is_gzip(&headers).map_err(|(code, _)| code.as_u16()), expected, "{content}; {transfer}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_is_decoded_whole_and_within_the_limit() {
        let (budget, most) = (BodyBudget::new(), vec![7; MAX_BODY_BYTES as usize]);
        for (sent, expected) in [
            (Vec::new(), Ok(&b""[..])),
            ([gzip(b"a"), gzip(b"b")].concat(), Ok(b"ab")),
            (gzip(&most), Ok(&most)),
            ([gzip(&most), gzip(b"a")].concat(), Err(413)),
            (gzip(b"cut short")[..20].to_vec(), Err(400)),
            (b"{}".to_vec(), Err(400)),
        ] {
            let (body, mut reservation) = budget.read(Body::from(sent)).await.unwrap();
            let decoded = gunzip(body, &mut reservation).await;
            assert!(decoded.as_deref().map_err(|(code, _)| code.as_u16()) == expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn decoded_bodies_count_toward_the_budget() {
        let (budget, sent, mut held) = (BodyBudget::new(), gzip(&vec![0; MAX_BODY_BYTES as usize]), Vec::new());
        loop {
            let (body, mut reservation) = budget.read(Body::from(sent.clone())).await.unwrap();
            if gunzip(body, &mut reservation).await.is_err() {
                break;
            }
            held.push(reservation);
            assert!(held.len() <= 16);
        }
    }
}
