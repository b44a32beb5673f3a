//! A value that can differ between key groups, as it does once stores with different histories have been merged.

use serde::{Deserialize, Serialize};

use super::row::KeyGroups;

/// A step function of the key group. Neighbouring steps differ, so equal functions compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PerGroup<T> {
    first: T,
    /// Each value holds from its group up to the next step.
    steps: Vec<(u16, T)>,
}

impl<T: Copy + PartialEq> PerGroup<T> {
    pub(crate) fn uniform(value: T) -> Self {
        Self { first: value, steps: Vec::new() }
    }

    /// Samples `value` at group `first` and at each of `boundaries`.
    fn sampled(first: u16, boundaries: impl Iterator<Item = u16>, value: impl Fn(u16) -> T) -> Self {
        let mut boundaries: Vec<u16> = boundaries.filter(|group| *group > first).collect();
        boundaries.sort_unstable();
        let mut all = Self::uniform(value(first));
        for group in boundaries {
            if value(group) != all.at(group) {
                all.steps.push((group, value(group)));
            }
        }
        all
    }

    #[inline]
    pub(crate) fn at(&self, group: u16) -> T {
        self.steps[..self.steps.partition_point(|step| step.0 <= group)].last().map_or(self.first, |step| step.1)
    }

    fn boundaries(&self) -> impl Iterator<Item = u16> {
        self.steps.iter().map(|step| step.0)
    }

    pub(super) fn is_sorted(&self) -> bool {
        self.boundaries().is_sorted()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = T> {
        [self.first].into_iter().chain(self.steps.iter().map(|step| step.1))
    }

    pub(crate) fn map(&self, change: impl Fn(T) -> T) -> Self {
        Self::sampled(0, self.boundaries(), |group| change(self.at(group)))
    }

    pub(crate) fn zip<U: Copy + PartialEq>(&self, other: &PerGroup<U>, combine: impl Fn(T, U) -> T) -> Self {
        Self::sampled(0, self.boundaries().chain(other.boundaries()), |group| combine(self.at(group), other.at(group)))
    }

    /// `other` within `groups`, and this elsewhere.
    pub(crate) fn overlaid(&self, groups: KeyGroups, other: &Self) -> Self {
        let inside = groups.first().0..=groups.last().0;
        let boundaries = self.boundaries().chain(other.boundaries()).chain([*inside.start(), inside.end() + 1]);
        Self::sampled(0, boundaries, |group| if inside.contains(&group) { other.at(group) } else { self.at(group) })
    }

    /// The same within `groups`, without steps outside them.
    pub(crate) fn within(&self, groups: KeyGroups) -> Self {
        Self::sampled(groups.first().0, self.boundaries().filter(|group| *group <= groups.last().0), |it| self.at(it))
    }
}
