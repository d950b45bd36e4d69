//! A record's key as text, spelled as Knative's Java dispatcher spells it.

use std::{
    borrow::Cow,
    fmt::{Display, LowerExp},
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::api::KeyType;

pub(super) fn text(key: &[u8], key_type: KeyType) -> Cow<'_, str> {
    Cow::Owned(match (key_type, <[u8; 4]>::try_from(key), <[u8; 8]>::try_from(key)) {
        (KeyType::ByteArray, ..) => BASE64_STANDARD.encode(key),
        (KeyType::Int, Ok(bytes), _) => i32::from_be_bytes(bytes).to_string(),
        (KeyType::Float, Ok(bytes), _) => as_java_prints(f32::from_be_bytes(bytes)),
        (KeyType::Float, _, Ok(bytes)) => as_java_prints(f64::from_be_bytes(bytes)),
        _ => return String::from_utf8_lossy(key),
    })
}

fn as_java_prints<F: Copy + Display + LowerExp + Into<f64>>(number: F) -> String {
    let with_fraction = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    let size = number.into().abs();
    match format!("{number:e}").split_once('e') {
        None => number.to_string().replace("inf", "Infinity"),
        Some(_) if size == 0.0 || (1e-3..1e7).contains(&size) => with_fraction(&number.to_string()),
        Some((digits, exponent)) => format!("{}E{exponent}", with_fraction(digits)),
    }
}

#[cfg(test)]
mod tests {
    use super::{KeyType::*, *};

    #[test]
    fn each_key_type_has_its_spelling() {
        for (key, key_type, expected) in [
            (&b"a\xff"[..], String, "a\u{fffd}"),
            (b"\x00\xff", ByteArray, "AP8="),
            (&(-2i32).to_be_bytes(), Int, "-2"),
            (b"abc", Int, "abc"),
            (&1f32.to_be_bytes(), Float, "1.0"),
            (&0.1f32.to_be_bytes(), Float, "0.1"),
            (&1e7f64.to_be_bytes(), Float, "1.0E7"),
            (&(-1.25e-4f64).to_be_bytes(), Float, "-1.25E-4"),
            (&(-0f64).to_be_bytes(), Float, "-0.0"),
            (&f64::NEG_INFINITY.to_be_bytes(), Float, "-Infinity"),
            (&f32::NAN.to_be_bytes(), Float, "NaN"),
            (b"abcde", Float, "abcde"),
        ] {
            assert_eq!(text(key, key_type), expected);
        }
    }
}
