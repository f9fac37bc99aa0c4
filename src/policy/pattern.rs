//! Names of methods and tools, as rules give them.

use std::{borrow::Cow, fmt};

/// A name, or a prefix of names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    pub(super) text: String,
    pub(super) is_prefix: bool,
}

impl Pattern {
    pub(super) fn new(pattern: &str) -> Self {
        let pattern = pattern.trim();
        let prefix = pattern.strip_suffix('*');
        Self {
            text: prefix.unwrap_or(pattern).to_owned(),
            is_prefix: prefix.is_some(),
        }
    }

    /// An inner `*` or a comma is an attempt at a syntax that would silently match nothing.
    pub(super) fn is_valid(&self) -> bool {
        !self.text.contains(['*', ',']) && (self.is_prefix || !self.text.is_empty())
    }

    /// A name that matches this pattern, and no narrower one. No pattern can hold `*`, so only
    /// prefixes match a name that ends in one.
    pub(super) fn example(&self) -> Cow<'_, [u8]> {
        match self.is_prefix {
            true => self.to_string().into_bytes().into(),
            false => self.text.as_bytes().into(),
        }
    }

    #[inline]
    pub(super) fn matches(&self, name: &[u8]) -> bool {
        self.part_of(name) == self.text.as_bytes()
    }

    #[inline]
    pub(super) fn matches_any_case(&self, name: &[u8]) -> bool {
        let part = self.part_of(name);
        part == self.text.as_bytes() || part.eq_ignore_ascii_case(self.text.as_bytes())
    }

    #[inline]
    fn part_of<'a>(&self, name: &'a [u8]) -> &'a [u8] {
        name.get(..self.text.len())
            .filter(|_| self.is_prefix)
            .unwrap_or(name)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.text, if self.is_prefix { "*" } else { "" })
    }
}
