//! Text that is too long, too deep or too costly. Each would otherwise crash or hang its test.

use lockset::arrow::{ExpressionError, KeyExpressions};

use crate::{compile, people, refused, values};

const MAX_DEPTH: usize = KeyExpressions::MAX_DEPTH;
const MAX_LENGTH: usize = KeyExpressions::MAX_LENGTH;

/// Text to put before and after an operand, to make it a level deeper.
const LEVELS: &[(&str, &str)] = &[
    ("(", ")"),
    ("", "+1"),
    ("", "||'a'"),
    ("", "::INT"),
    ("", " IS NULL"),
    ("", "[1]"),
    ("", ".a"),
    ("", " AT TIME ZONE 'UTC'"),
    ("- ", ""),
    ("NOT ", ""),
    ("INTERVAL ", ""),
    ("abs(", ")"),
    ("round(", ", 1)"),
    ("concat(", ", 'a')"),
    ("greatest(", ", 1)"),
    ("nullif(", ", 1)"),
    ("coalesce(", ", 1)"),
    ("coalesce(id, ", ")"),
    ("nvl2(", ", id, 1)"),
    ("CAST(", " AS INT)"),
    ("position(", " IN 'a')"),
    ("substring(", " FROM 1)"),
    ("CASE WHEN id > 0 THEN ", " END"),
    ("CASE WHEN id > 0 THEN ", " ELSE 1 END"),
    ("CASE WHEN id < 0 THEN 1 ELSE ", " END"),
    ("CASE ", " WHEN 1 THEN 1 WHEN id THEN 2 ELSE 3 END"),
    ("CASE WHEN ", " THEN true ELSE false END"),
    ("(", " BETWEEN false AND true)"),
    ("", " IN (true, false)"),
    ("true IN (", ")"),
    ("(SELECT ", ")"),
    ("ARRAY[", "]"),
];

fn nest(before: &str, operand: &str, after: &str, levels: usize) -> String {
    format!("{}{operand}{}", before.repeat(levels), after.repeat(levels))
}

/// Whether it compiled, in which case it must give every row a value or a failure.
fn is_evaluated(text: &str) -> bool {
    match compile(&people(), text) {
        Ok(expressions) => assert_eq!(crate::shown(&expressions, &people()).len(), 2),
        Err(error) => {
            assert!(!error.to_string().contains("panicked"), "{text}");
            return false;
        }
    }
    true
}

#[test]
fn the_limits_on_length_and_depth_are_exact() {
    assert_eq!(values(&people(), &format!("{:MAX_LENGTH$}", "id")), ["17", "35"]);
    assert_eq!(refused(&format!("{:MAX_LENGTH$} ", "id")), ExpressionError::TooLong);
    for (before, after) in [("", "+0"), ("(", ")"), ("abs(", ")"), ("CAST(", " AS INT)")] {
        assert_eq!(values(&people(), &nest(before, "id", after, MAX_DEPTH - 1)), ["17", "35"]);
        assert_eq!(refused(&nest(before, "id", after, MAX_DEPTH)), ExpressionError::TooDeep);
    }
}

#[test]
fn a_long_list_is_one_level() {
    for (text, expected) in [
        (format!("id IN ({}17)", "1,".repeat(2000)), ["true", "false"]),
        (format!("17 IN ({}id)", "id,".repeat(1300)), ["true", "false"]),
        (format!("coalesce({}id)", "NULL,".repeat(800)), ["17", "35"]),
        (format!("CASE {} ELSE id END", "WHEN id=0 THEN 0 ".repeat(230)), ["17", "35"]),
    ] {
        assert_eq!(values(&people(), &text), expected);
    }
}

#[test]
fn an_error_repeats_only_the_start_of_a_long_expression() {
    assert!(compile(&people(), &"é".repeat(1 << 20)).unwrap_err().to_string().len() < 600);
}

#[test]
fn every_kind_of_nesting_ends_at_any_depth_closed_or_not() {
    for (before, after) in LEVELS {
        let most = (MAX_LENGTH - 8) / (before.len() + after.len());
        for levels in [8, MAX_DEPTH / 2 - 1, MAX_DEPTH - 3, 2 * MAX_DEPTH - 3, most] {
            for operand in ["id", "(id > 0)", "email"] {
                is_evaluated(&nest(before, operand, after, levels));
            }
            assert!(!is_evaluated(&nest(before, "id +", "", levels)));
        }
    }
}

#[test]
fn the_parser_cannot_backtrack_without_end() {
    assert!(matches!(refused(&nest("position(", "id", ")", 30)), ExpressionError::TooCostly(_)));
    for start in ["(SELECT 1 FROM", "id IN (UPDATE", "EXISTS (VALUE (1) UNION SELECT 1 FROM"] {
        let text = format!("{start} {}", "(".repeat(50));
        assert!(!is_evaluated(&text));
    }
}

#[test]
fn deeply_nested_types_are_refused() {
    for text in [
        format!("id::INT{}", "[]".repeat(2000)),
        format!("id::{}", nest("ARRAY<", "INT", ">", 500)),
        format!("arrow_cast(id, '{}')", nest("List(", "Int8", ")", 600)),
        format!("arrow_cast(id, '{}')", nest("Dictionary(Int8,", "Int8", ")", 230)),
    ] {
        assert!(!is_evaluated(&text), "{text}");
    }
}

#[test]
fn what_could_exhaust_memory_or_time_is_refused_without_being_run() {
    for text in [
        "repeat('x', 2000000000)",
        "repeat('x', id)",
        "repeat(repeat(email, 1000), 1000)",
        "email IN ('a', repeat('x', 2000000000))",
        "id IN (levenshtein(repeat('x', 30000), repeat('y', 30000)))",
        "lpad(email, 2000000000)",
        "rpad(email, 1000 * 1000 * 1000, 'x')",
        "arrow_cast(NULL, 'FixedSizeBinary(2000000000)')",
        &nest("replace(", "'a'", ", 'a', 'aaaaaaaaaa')", 12),
        &nest("regexp_replace(", "email", ", '', 'aaaaaaaaaa', 'g')", 12),
        &nest("encode(", "email", ", 'hex')", 30),
        &nest("concat_ws(", "email", ", 'a', 'a', 'a', 'a')", 20),
        &nest("coalesce(", "id", ", 1)", 30),
    ] {
        assert!(matches!(refused(text), ExpressionError::TooCostly(_)), "{text}");
    }
    assert!(!is_evaluated("repeat('x', 2e9)"));
    assert_eq!(
        refused("arrow_cast(NULL, 'FixedSizeList(2000000000 x Int8)') IS NULL"),
        ExpressionError::Nested
    );
    assert_eq!(values(&people(), "repeat('ab', 2)"), ["abab", "abab"]);
}

#[test]
fn random_mixtures_of_nesting_end() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut evaluated = 0;
    for _ in 0..1000 {
        let mut text = ["id", "email", "NULL", "9223372036854775807"][random.usize(..4)].to_owned();
        for _ in 0..random.usize(1..8) {
            let (before, after) = LEVELS[random.usize(..LEVELS.len())];
            text = nest(before, &text, after, 1);
        }
        evaluated += usize::from(is_evaluated(&text));
    }
    assert!(evaluated > 100, "only {evaluated} were valid");
}
