//! Compares 16 bytes at once. Each comparison marks those of the bytes from `at` on that match.

use wide::u8x16;

pub(super) const LANES: usize = size_of::<u8x16>();

#[inline(always)]
fn lanes(bytes: &[u8], at: usize) -> u8x16 {
    u8x16::new(*bytes[at..].first_chunk().expect("the caller has enough"))
}

#[inline(always)]
pub(super) fn is_byte(bytes: &[u8], at: usize, byte: u8) -> u8x16 {
    lanes(bytes, at).cmp_eq(byte.into())
}

/// Matches the letter in either case. It must be given in lower case.
#[inline(always)]
pub(super) fn is_letter(bytes: &[u8], at: usize, letter: u8) -> u8x16 {
    (lanes(bytes, at) | u8x16::splat(0x20)).cmp_eq(letter.into())
}

#[inline(always)]
pub(super) fn is_control(bytes: &[u8], at: usize) -> u8x16 {
    lanes(bytes, at).min(0x1F.into()).cmp_eq(lanes(bytes, at))
}

/// Moves a window over `bytes`, [`LANES`] at a time, until `mark` sets a bit for some lane. Gives the
/// window's start and those bits. `None` also if the window is longer than `bytes`.
#[inline(always)]
pub(super) fn find_marks<const WINDOW: usize>(
    bytes: &[u8],
    mark: impl Fn(&[u8; WINDOW]) -> i32,
) -> Option<(usize, i32)> {
    let (mut start, last_start) = (0, bytes.len().checked_sub(WINDOW)?);
    while start < last_start {
        match mark(bytes[start..].first_chunk()?) {
            0 => start += LANES,
            marks => return Some((start, marks)),
        }
    }
    let marks = mark(bytes.last_chunk()?);
    (marks != 0).then_some((last_start, marks))
}
