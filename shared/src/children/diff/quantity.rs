//! The value of a Kubernetes quantity, in exact integer arithmetic.

use serde_json::Value;

/// Whether two values are the same quantity, such as `1000m` and `1`.
pub(super) fn equal(a: &Value, b: &Value) -> bool {
    thousandths(a).is_some_and(|a| Some(a) == thousandths(b))
}

/// A quantity, given as text or as a number, rounded away from zero to a thousandth as the API server stores it.
pub fn thousandths(quantity: &Value) -> Option<i128> {
    match quantity {
        Value::String(text) => parse(text),
        Value::Number(number) => parse(&number.to_string()),
        _ => None,
    }
}

fn parse(text: &str) -> Option<i128> {
    let text = text.trim();
    let (sign, text) = text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest));
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let position = |suffixes: &[&str]| suffixes.iter().zip(0..).find_map(|(s, at)| (*s == suffix).then_some(at));
    let (binary, decimal): (u32, i64) = if let Some(at) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (at + 1, 0)
    } else if let Some(at) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, i64::from(at) * 3 - 9)
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into())
    };
    let exponent = decimal + 3 - i64::try_from(fraction.len()).ok()?;
    let scaled = digits.checked_mul(1024_u128.pow(binary))?;
    let power = 10_u128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
    let magnitude = if exponent < 0 { scaled.div_ceil(power) } else { scaled.checked_mul(power)? };
    Some(sign * i128::try_from(magnitude).ok()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_compare_by_value() {
        for (a, b, expected) in [
            (json!("1000m"), json!("1"), true),
            (json!(0.5), json!("500m"), true),
            (json!(".5Gi"), json!("512Mi"), true),
            (json!("1e3"), json!("1k"), true),
            (json!("1E"), json!("1e18"), true),
            (json!("+100u"), json!("1m"), true),
            (json!("1G"), json!("1Gi"), false),
            (json!("-1"), json!("1"), false),
            (json!("16777217"), json!("16777216"), false),
            (json!("1e2147483647"), json!("1"), false),
            (json!("1.2.3"), json!("1.23"), false),
            (json!("m"), json!("0"), false),
        ] {
            assert_eq!(equal(&a, &b), expected, "{a} and {b}");
        }
    }
}
