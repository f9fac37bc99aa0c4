//! Numbers, in JSON and in the strings that servers take for numbers.

use std::{io::Write, str::FromStr};

/// Reads a JSON value, if it is a number that fits in `T`.
#[inline]
pub(super) fn parse<T: FromStr>(value: &[u8]) -> Option<T> {
    // Rust would also accept `inf` and `NaN`, which Python writes though they are not JSON.
    let ([b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) = value else {
        return None;
    };
    str::from_utf8(value).ok()?.parse().ok()
}

/// Reads a number that has only digits, which is faster than [`parse`].
#[inline]
fn whole(value: &[u8]) -> Option<u64> {
    let add_digit = |number: u64, &digit: &u8| {
        number
            .checked_mul(10)?
            .checked_add(char::from(digit).to_digit(10)?.into())
    };
    value
        .iter()
        .try_fold(0, add_digit)
        .filter(|_| !value.is_empty())
}

/// Reads a number as JavaScript does, except that -0 is 0.
#[inline]
pub(super) fn double(value: &[u8]) -> Option<f64> {
    let number = whole(value).map(|number| number as f64);
    Some(number.or_else(|| parse(value))? + 0.0)
}

/// Rounds a number up to whole units, and saturates. `None` if it is negative or no number.
#[inline(always)]
pub(super) fn units(value: &[u8]) -> Option<u64> {
    whole(value).or_else(|| {
        let number = double(value).filter(|&number| number >= 0.0)?;
        Some(number.ceil() as u64)
    })
}

/// Removes what Python or JavaScript ignores around a number in a string.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\x1C'..='\x1F' | '\u{FEFF}'))
}

/// The number that a server could read in a string, in a form that [`parse`] accepts.
///
/// pydantic accepts white space, a plus sign, leading zeros and underscores. JavaScript's `Number`,
/// which `z.coerce` calls, also accepts `.5`, `0x32`, `0o62` and `0b110010`.
pub(super) fn in_string(text: &str) -> Option<String> {
    let text = trim(text);
    let radix = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => 16,
        [b'0', b'o' | b'O', ..] => 8,
        [b'0', b'b' | b'B', ..] => 2,
        _ => 10,
    };
    if radix != 10 {
        // JavaScript reads any number of digits, as a double.
        let add_digit = |number: f64, digit: char| {
            Some(number * f64::from(radix) + f64::from(digit.to_digit(radix)?))
        };
        let number = text[2..].chars().try_fold(0.0, add_digit)?;
        return (text.len() > 2).then(|| format!("{:e}", number.min(f64::MAX)));
    }
    let is_numeric = |byte| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E' | b'_');
    if !text.bytes().all(is_numeric) {
        return None;
    }
    let mut number = text.to_owned();
    number.retain(|c| c != '_');
    number.parse::<f64>().ok()?;
    let sign = if number.starts_with('-') { "-" } else { "" };
    Some(format!("{sign}0{}", number.trim_start_matches(['+', '-'])))
}

/// Appends the one spelling that stands for all spellings of `number`.
///
/// A whole number keeps every digit, because it may be an id. Any other is read as a double.
pub(super) fn write_canonical(number: &[u8], out: &mut Vec<u8>) {
    let (sign, unsigned) = number.split_at(usize::from(number.starts_with(b"-")));
    let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit());
    let (mut whole, mut fraction) = unsigned.split_at(digits.count());
    while let [b'0', after @ ..] = whole {
        whole = after;
    }
    while let [before @ .., b'0'] = fraction {
        fraction = before;
    }
    // A double gives back any decimal of up to 15 digits, so that one need not be converted.
    let is_short_decimal = |digits: &[u8]| {
        whole.len() + digits.len() <= f64::DIGITS as usize && digits.iter().all(u8::is_ascii_digit)
    };
    let fraction = match fraction {
        [] | [b'.'] if whole.is_empty() => return out.push(b'0'),
        [] | [b'.'] => &[],
        [b'.', digits @ ..] if is_short_decimal(digits) => fraction,
        _ => return write_double(number, out),
    };
    for part in [sign, if whole.is_empty() { b"0" } else { whole }, fraction] {
        if !part.is_empty() {
            out.extend_from_slice(part);
        }
    }
}

fn write_double(number: &[u8], out: &mut Vec<u8>) {
    // Writing to a `Vec` cannot fail.
    _ = match double(number) {
        Some(double) if double == 0.0 || (1e-15..1e21).contains(&double.abs()) => {
            write!(out, "{double}")
        }
        Some(double) if double.is_finite() => write!(out, "{double:e}"),
        _ => out.write_all(number),
    };
}
