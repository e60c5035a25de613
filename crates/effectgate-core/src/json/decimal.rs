//! Numbers as they are written, compared and spelled without a double in between.

use serde_json::Number;

/// The most zeros that are written out in place of an exponent.
const MAX_ZEROS: u64 = 30;

/// The value `0.digits` × 10 to the `point`, in its one spelling.
#[derive(PartialEq, Eq)]
struct Decimal {
    is_negative: bool,
    /// With no zero at either end, and so empty for zero.
    digits: String,
    point: i64,
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let (is_negative, text) = text.strip_prefix('-').map_or((false, text), |it| (true, it));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Self { is_negative: false, digits: String::new(), point: 0 });
        }
        let point = significant.len() as i64 - fraction.len() as i64;
        let point = point.checked_add(exponent.parse().ok()?)?;
        Some(Self { is_negative, digits: significant.trim_end_matches('0').to_owned(), point })
    }
}

/// Whether the number written as `text` has the same value once it is read and written again.
///
/// An integer must fit 64 bits. Any other number is held as a double, and written in the shortest
/// digits that give that double: `10.50` is kept, as `10.5`, and `90071992547409.93` is not.
pub fn is_kept(text: &str) -> bool {
    if !text.contains(['.', 'e', 'E']) {
        return text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok();
    }
    if text.len() <= f64::DIGITS as usize && !text.contains(['e', 'E']) {
        return true;
    }
    let Some(held) = text.parse().ok().and_then(Number::from_f64) else { return false };
    let held = held.to_string();
    held == text || Decimal::parse(&held) == Decimal::parse(text)
}

/// `number` without an exponent, which a service may misread in a URL or a form: `0.00000001`.
pub fn plain(number: &Number) -> String {
    let text = number.to_string();
    let decimal = Some(&text).filter(|it| it.contains('e')).and_then(|it| Decimal::parse(it));
    let Some(Decimal { is_negative, digits, point }) = decimal else { return text };
    let (sign, width) = (if is_negative { "-" } else { "" }, point.unsigned_abs() as usize);
    match digits.split_at_checked(width) {
        _ if point.unsigned_abs() > MAX_ZEROS => text,
        _ if point <= 0 => format!("{sign}0.{}{digits}", "0".repeat(width)),
        Some((whole, fraction)) if !fraction.is_empty() => format!("{sign}{whole}.{fraction}"),
        _ => format!("{sign}{digits:0<width$}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_kept_if_its_value_comes_back() {
        let kept = "0.1 10.50 -0 1.000000000000000000 0.000000000000000001 90071992547409.94 \
                    0.30000000000000004 1E30 5e-324 0e99999999999999999999 18446744073709551615";
        let changed = "90071992547409.93 1.123456789012345678 0.10000000000000001 1e-400 4e-324 \
                       9007199254740993.0 1e999 1e-99999999999999999999 100000000000000000000";
        kept.split(' ').for_each(|text| assert!(is_kept(text), "{text}"));
        changed.split(' ').for_each(|text| assert!(!is_kept(text), "{text}"));
    }

    #[test]
    fn plain_spelling_has_the_same_digits() {
        for text in ["0.00000001", "-0.00000000123", "19.99", "12000000000000000000000", "7"] {
            assert_eq!(plain(&text.parse().unwrap()), text);
        }
        assert_eq!(plain(&"1e-300".parse().unwrap()), "1e-300");
    }
}
