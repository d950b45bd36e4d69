use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::filter::with_attributes;

fn matches(text: &str, event: &Event) -> bool {
    Expression::parse(text, Mode::Strict).unwrap().matches(event)
}

fn nest(before: &str, core: &str, after: &str, times: usize) -> String {
    format!("{}{core}{}", before.repeat(times), after.repeat(times))
}

#[test]
fn expressions_hold_as_the_specification_says() {
    let event = with_attributes(&[("type", "shop.order_1"), ("n", "5"), ("flag", "true"), ("quote", "it's")]);
    for (text, expected) in [
        ("TYPE = \"shop.order_1\" and flag", true),
        ("n + 2 * 3 = 11 AND (n - 1) / 2 % 2 = 0 AND -n < -4 AND -2147483648 < 0", true),
        ("n = +5 AND n +1 = 6 AND n - +1 = 4", true),
        ("n <> 5 XOR n >= 5", true),
        ("type LIKE 'shop.%\\__' AND type NOT LIKE '%x%'", true),
        ("type LIKE 'shop'", false),
        ("n IN (4, 5) AND n NOT IN ('a')", true),
        ("quote = 'it\\'s' AND quote = 'it''s'", true),
        ("EXISTS absent AND absent = 1", false),
        ("NOT EXISTS absent OR absent = 1", true),
        ("NOT (absent = 1)", false),
        ("n / 0 = 0", false),
        ("type > 1", false),
        ("CONCAT_WS('-', UPPER(LEFT(type, 2)), RIGHT(type, 1), LENGTH(type)) = 'SH-1-12'", true),
        ("SUBSTRING(type, 6, 5) = 'order' AND SUBSTRING(type, -2) = '_1' AND SUBSTRING(type, 0) = ''", true),
        ("IS_INT(n) AND NOT IS_BOOL(type) AND ABS(INT('-3')) = 3", true),
    ] {
        assert_eq!(Expression::parse(text, Mode::Lenient).unwrap().matches(&event), expected, "{text}");
    }
}

#[test]
fn a_malformed_or_oversized_expression_is_refused() {
    for (text, cause) in [
        ("a =", "expected a value at the end"),
        ("a b", "expected an operator before B"),
        ("'open", "does not end"),
        ("NOPE(1)", "no function NOPE"),
        ("LEFT(1)", "no function LEFT of 1 arguments"),
        ("a LIKE b", "expected a pattern"),
        ("a NOT b", "expected LIKE or IN"),
        ("2147483648", "32 bits"),
        ("a ? b", "unexpected '?'"),
        ("+a", "expected a number"),
        (&nest("(", "1", ")", 5000), "500 tokens"),
        (&nest("(", "1", "", 499), "64 deep"),
        (&nest("NOT ", "a", "", 65), "64 deep"),
        (&nest("-", "a", "", 65), "64 deep"),
        (&nest("ABS(", "1", ")", 65), "64 deep"),
        (&nest("1 IN (", "1", ")", 65), "64 deep"),
        (&format!("a = '{}'", "x".repeat(65_536)), "65536 bytes"),
    ] {
        for mode in [Mode::Lenient, Mode::Strict] {
            let error = Expression::parse(text, mode).err().unwrap();
            assert!(error.contains(cause), "{text:.20}: {error}");
        }
    }
}

#[test]
fn only_the_strict_mode_refuses_what_sql_reads_differently() {
    let event = with_attributes(&[("type", "order")]);
    for (text, lenient, advice) in [
        ("FALSE AND FALSE OR TRUE", false, "(a AND b) OR c, or a AND (b OR c)"),
        ("TRUE OR TRUE or FALSE AND FALSE", true, "(a OR b) AND c, or a OR (b AND c)"),
        ("BOOL(FALSE AND TRUE XOR TRUE)", false, "(a AND b) XOR c"),
        ("NOT type = 'refund'", false, "NOT (a = b), or (NOT a) = b"),
        ("TRUE AND NOT (type) <> 'order'", false, "NOT (a <> b)"),
        ("NOT type LIKE 'r%'", false, "NOT (a LIKE 'b')"),
        ("NOT type IN ('refund')", false, "NOT (a IN (b, c))"),
        ("NOT type NOT IN ('order')", false, "NOT (a NOT …)"),
        ("type = order", false, "write 'order' for the text"),
        ("type IN ('a', order)", false, "STRING(order)"),
        ("type NOT IN ()", true, "at least one value"),
    ] {
        assert_eq!(Expression::parse(text, Mode::Lenient).unwrap().matches(&event), lenient, "{text}");
        let error = Expression::parse(text, Mode::Strict).err().unwrap();
        assert!(error.contains(advice), "{text}: {error}");
    }
}

#[test]
fn the_strict_mode_takes_the_rest_of_the_language() {
    let event = with_attributes(&[("type", "order"), ("kind", "order"), ("urgent", "true")]);
    for (text, expected) in [
        ("(FALSE AND FALSE) OR TRUE OR FALSE", true),
        ("NOT (type = 'refund') AND NOT EXISTS absent AND type NOT LIKE 'r%'", true),
        ("(NOT urgent) = FALSE", true),
        ("NOT urgent", false),
        ("type = \"order\"", true),
        ("type = STRING(kind)", true),
        ("urgent", true),
        ("type", false),
        // These results are no Booleans.
        ("'true'", false),
        ("LENGTH(type)", false),
        ("1 + 1", false),
        ("BOOL(1 + 1)", true),
    ] {
        assert_eq!(matches(text, &event), expected, "{text}");
    }
    assert!(Expression::parse("LENGTH(type)", Mode::Lenient).unwrap().matches(&event));
}

#[test]
fn the_deepest_expressions_fit_half_of_a_threads_usual_stack() {
    let evaluate = || {
        for text in [
            nest("(", "TRUE", ")", 64),
            nest("BOOL(", "TRUE", ")", 64),
            nest("1 = 0 + 1 * (", "1", ")", 62),
            nest("1 IN (", "1", ")", 64),
            nest("TRUE AND ", "TRUE", "", 249),
            nest("", "TRUE", " = TRUE", 249),
        ] {
            assert!(matches(&text, &Event::default()), "{text:.20}");
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(evaluate).unwrap().join().unwrap();
}

#[test]
fn work_out_of_proportion_to_the_event_fails() {
    let event = with_attributes(&[("long", &"a".repeat(100_000))]);
    let quadrupled = |times| nest("CONCAT_WS(", "'a'", ", '', '', '', '', '')", times);
    for (text, expected) in [
        (format!("LENGTH({}) = 1024", quadrupled(5)), true),
        (format!("LENGTH({}) > 0", quadrupled(9)), false),
        ("LENGTH(CONCAT(UPPER(long), LOWER(long))) = 200000".into(), true),
        (format!("LENGTH(CONCAT_WS({}'')) >= 0", "UPPER(long), ".repeat(20)), false),
        (format!("{} <> ''", nest("TRIM(", "long", ")", 20)), false),
        (nest("long NOT LIKE '%b%' AND ", "long NOT LIKE '%aab'", "", 12), true),
        (format!("long NOT LIKE '%{}b'", "a".repeat(1000)), false),
    ] {
        assert_eq!(matches(&text, &event), expected, "{text:.40}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_pattern_made_from_a_text_matches_it(head in "[ab]{0,5}", middle in "[ab]{0,5}", tail in "[ab]{0,5}") {
        let event = with_attributes(&[("x", &format!("{head}{middle}é{tail}"))]);
        let like = |pattern: String| matches(&format!("x LIKE '{pattern}'"), &event);
        let (matching, other) = (like(format!("{head}%_{tail}")), like(format!("{head}%c{tail}")));
        prop_assert!(matching && !other);
    }
}
