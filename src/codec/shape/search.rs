//! Looks for input that a validating `Deserialize` accepts.
//!
//! A pass makes up one value after another, in the same order every time. When one is rejected, the next pass repeats
//! what came before and varies that one. When it runs out of variations, the nearest enclosing option, collection or
//! enum takes another branch.

/// The candidates for each scalar. The first is the empty one and the second is not: see [`Style`].
pub(super) const NUMBERS: &[u16] = &[0, 200, 1, 2, 12, 2024];
pub(super) const CHARS: &[char] = &['\0', 'a', 'A', '1'];
pub(super) const BYTES: &[&[u8]] =
    &[b"", b"a\0", b"a", &[1; 4], &[1; 8], &[1; 12], &[1; 16], &[1; 20], &[1; 32], &[1; 64]];
pub(super) const STRINGS: &[&str] = &[
    "",
    "a\0",
    "a",
    "1",
    "USD",
    "UTC",
    "true",
    "{}",
    "1s",
    "1.0.0",
    "2001-01-01T01:01:01Z",
    "2001-01-01T01:01:01",
    "2001-01-01 01:01:01",
    "2001-01-01",
    "01:01:01",
    "https://example.com/",
    "a@example.com",
    "192.0.2.1",
    "192.0.2.1:1",
    "192.0.2.0/24",
    "01010101-0101-4101-8101-010101010101",
];

/// How often a rejected tuple or struct is tried with other contents.
const VARIATIONS: usize = 3 * NUMBERS.len();

/// Which candidates are tried first.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// Zero, `None` and empty: what `skip_serializing_if` usually tests for.
    Empty,
    /// Non-zero, `Some` and one element: what a skipped field's default usually is not.
    Full,
}

/// The choices of a search, one for each value of a pass, in the order of their making.
#[derive(Default)]
pub(super) struct Search {
    choices: Vec<Choice>,
    made: usize,
    /// The innermost value that was rejected in this pass.
    rejected: Option<usize>,
}

struct Choice {
    attempt: usize,
    attempts_max: usize,
    /// The choice that can avoid this value altogether.
    branch: Option<usize>,
}

impl Search {
    /// Starts the next value and returns its choice.
    pub(super) fn begin(&mut self, branch: Option<usize>) -> usize {
        if self.made == self.choices.len() {
            self.choices.push(Choice { attempt: 0, attempts_max: 1, branch });
        }
        self.made += 1;
        self.made - 1
    }

    pub(super) fn end(&mut self, choice: usize, accepted: bool) {
        self.rejected = if accepted { None } else { self.rejected.or(Some(choice)) };
    }

    /// How many of this value's `options` have been rejected.
    pub(super) fn attempt(&mut self, choice: usize, options: usize) -> usize {
        self.choices[choice].attempts_max = options;
        self.choices[choice].attempt
    }

    /// How far to shift the candidates of a container's child: first all alike, then by position, so that both
    /// "none is zero" and "each exceeds the last" are met.
    pub(super) fn shift(&mut self, choice: usize, position: usize) -> usize {
        let attempt = self.attempt(choice, VARIATIONS);
        attempt % NUMBERS.len() + attempt / NUMBERS.len() * position
    }

    /// Prepares another pass, or returns false if nothing is left to try.
    pub(super) fn retry(&mut self) -> bool {
        self.made = 0;
        let mut next = self.rejected.take();
        while let Some(index) = next {
            self.choices.truncate(index + 1);
            let choice = &mut self.choices[index];
            choice.attempt += 1;
            if choice.attempt < choice.attempts_max {
                return true;
            }
            next = choice.branch.filter(|&branch| branch < index);
        }
        false
    }
}
