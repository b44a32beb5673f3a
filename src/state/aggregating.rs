//! Reducing and aggregating state: one stored value that inputs are folded into.

use super::cell::Cell;
use super::descriptor::{Descriptor, Handle, Kind, Mergeable, sealed};
use super::schema::Role;
use crate::codec::{Codec, Serde};
use crate::engine::RowKey;
use crate::error::Result;

/// Declares one `T` for each key and namespace, into which a function folds each `T` that is added.
///
/// ```
/// const LONGEST: siltstone::ReducingState<u64> = siltstone::ReducingState::new("longest", u64::max);
/// ```
pub type ReducingState<T, N = (), C = Serde> = Descriptor<ReducingKind<T>, T, N, C>;

/// A registered [`ReducingState`].
pub type ReducingHandle<T, N = (), C = Serde> = Handle<ReducingKind<T>, T, N, C>;

/// Declares one accumulator of the [`Aggregate`] `A` for each key and namespace.
pub type AggregatingState<A, N = (), C = Serde> = Descriptor<AggregatingKind<A>, <A as Aggregate>::Accumulator, N, C>;

/// A registered [`AggregatingState`].
pub type AggregatingHandle<A, N = (), C = Serde> = Handle<AggregatingKind<A>, <A as Aggregate>::Accumulator, N, C>;

/// Folds inputs into an accumulator, which is what gets stored.
///
/// ```
/// use siltstone::{Aggregate, AggregatingState};
///
/// #[derive(Clone, Copy)]
/// struct Mean;
///
/// impl Aggregate for Mean {
///     type Input = f64;
///     type Accumulator = (f64, u32);
///     type Output = f64;
///
///     fn create(&self) -> (f64, u32) {
///         (0.0, 0)
///     }
///
///     fn add(&self, total: &mut (f64, u32), input: f64) {
///         *total = (total.0 + input, total.1 + 1);
///     }
///
///     fn merge(&self, first: (f64, u32), second: (f64, u32)) -> (f64, u32) {
///         (first.0 + second.0, first.1 + second.1)
///     }
///
///     fn result(&self, (sum, count): (f64, u32)) -> f64 {
///         sum / f64::from(count)
///     }
/// }
///
/// # let dir = tempfile::tempdir()?;
/// # let mut store = siltstone::Store::<str>::builder(dir.path()).open()?;
/// let delay = store.register(AggregatingState::<Mean>::new("delay", Mean))?;
/// store.key("JFK").state(delay).add(1.0)?;
/// store.key("JFK").state(delay).add(4.0)?;
/// assert_eq!(store.key("JFK").state(delay).get()?, Some(2.5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Aggregate {
    /// What is added.
    type Input;
    /// What is stored.
    type Accumulator;
    /// What a read returns.
    type Output;

    /// The accumulator of no inputs.
    fn create(&self) -> Self::Accumulator;

    /// Folds in one input.
    fn add(&self, accumulator: &mut Self::Accumulator, input: Self::Input);

    /// Joins two accumulators, when namespaces are merged.
    fn merge(&self, first: Self::Accumulator, second: Self::Accumulator) -> Self::Accumulator;

    /// The result so far.
    fn result(&self, accumulator: Self::Accumulator) -> Self::Output;
}

impl<T, N: ?Sized> ReducingState<T, N> {
    /// Reducing state under `name`. `reduce` gets the stored value, then the new one. For a function with state of
    /// its own, use an [`AggregatingState`].
    pub const fn new(name: &'static str, reduce: fn(T, T) -> T) -> Self {
        Self::of(name, ReducingKind(reduce))
    }
}

impl<A: Aggregate, N: ?Sized> AggregatingState<A, N> {
    /// Aggregating state under `name`.
    pub const fn new(name: &'static str, aggregate: A) -> Self {
        Self::of(name, AggregatingKind(aggregate))
    }
}

/// The kind of a [`ReducingState`].
#[derive(Debug)]
pub struct ReducingKind<T>(fn(T, T) -> T);

impl<T> Clone for ReducingKind<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for ReducingKind<T> {}

/// The kind of an [`AggregatingState`].
#[derive(Clone, Copy, Debug)]
pub struct AggregatingKind<A>(pub(super) A);

impl<T, C: Codec<T>> Kind<T, C> for ReducingKind<T> {
    type View<'k> = Reducing<'k, T, C>;
}

impl<A: Aggregate, C: Codec<A::Accumulator>> Kind<A::Accumulator, C> for AggregatingKind<A> {
    type View<'k> = Aggregating<'k, A, C>;
}

impl<T> sealed::Kind for ReducingKind<T> {
    fn role(&self) -> Role {
        Role::Reducing
    }
}

impl<A> sealed::Kind for AggregatingKind<A> {
    fn role(&self) -> Role {
        Role::Aggregating
    }
}

impl<T, C: Codec<T>> Mergeable<T, C> for ReducingKind<T> {}

impl<A: Aggregate, C: Codec<A::Accumulator>> Mergeable<A::Accumulator, C> for AggregatingKind<A> {}

impl<T, C: Codec<T>> sealed::Merge<T, C> for ReducingKind<T> {
    fn merge(&self, codec: &C, target: &mut Cell<'_>, sources: &[RowKey<'_>]) -> Result<()> {
        merge(codec, target, sources, self.0)
    }
}

impl<A: Aggregate, C: Codec<A::Accumulator>> sealed::Merge<A::Accumulator, C> for AggregatingKind<A> {
    fn merge(&self, codec: &C, target: &mut Cell<'_>, sources: &[RowKey<'_>]) -> Result<()> {
        merge(codec, target, sources, |first, second| self.0.merge(first, second))
    }
}

/// Folds the sources in order, then the target. A result of two operands is stamped now; a lone one keeps its stamp.
fn merge<T>(
    codec: &impl Codec<T>,
    target: &mut Cell<'_>,
    sources: &[RowKey<'_>],
    join: impl Fn(T, T) -> T,
) -> Result<()> {
    let fold = |merged, operand| match (merged, operand) {
        (Some((first, _)), Some((second, _))) => Some((join(first, second), None)),
        (merged, operand) => Option::or(merged, operand),
    };
    let mut merged = None;
    for source in sources {
        merged = fold(merged, target.peek(codec, source)?);
    }
    if merged.is_some()
        && let Some((value, stamp_ms)) = fold(merged, target.peek(codec, &target.key()?)?)
    {
        target.set(codec, &value, stamp_ms)?;
        let cleared = sources.iter().try_for_each(|source| target.writer.clear(target.state, source));
        // A source that stayed would be counted twice.
        cleared.inspect_err(|error| target.writer.abandon(error.clone()))?;
    }
    Ok(())
}

/// The reduced value of one key.
#[derive(Debug)]
pub struct Reducing<'k, T, C = Serde> {
    reduce: fn(T, T) -> T,
    codec: C,
    cell: Cell<'k>,
}

impl<'k, T, C> sealed::View<'k, ReducingKind<T>, C> for Reducing<'k, T, C> {
    #[inline(always)]
    fn new(kind: ReducingKind<T>, codec: C, cell: Cell<'k>) -> Self {
        Self { reduce: kind.0, codec, cell }
    }
}

impl<T, C: Codec<T>> Reducing<'_, T, C> {
    /// Folds `value` into the stored one, or stores it if there is none.
    #[inline]
    pub fn add(&mut self, value: T) -> Result<()> {
        let reduced = match self.cell.peek(&self.codec, &self.cell.key()?)? {
            Some((stored, _)) => (self.reduce)(stored, value),
            None => value,
        };
        self.cell.set(&self.codec, &reduced, None)
    }

    /// The reduced value, unless nothing was added or it has expired.
    #[inline]
    pub fn get(&mut self) -> Result<Option<T>> {
        self.cell.get(&self.codec)
    }

    /// Removes the value.
    #[inline]
    pub fn clear(&mut self) -> Result<()> {
        self.cell.clear()
    }
}

/// The accumulator of one key.
#[derive(Debug)]
pub struct Aggregating<'k, A, C = Serde> {
    aggregate: A,
    codec: C,
    cell: Cell<'k>,
}

impl<'k, A, C> sealed::View<'k, AggregatingKind<A>, C> for Aggregating<'k, A, C> {
    #[inline(always)]
    fn new(kind: AggregatingKind<A>, codec: C, cell: Cell<'k>) -> Self {
        Self { aggregate: kind.0, codec, cell }
    }
}

impl<A: Aggregate, C: Codec<A::Accumulator>> Aggregating<'_, A, C> {
    /// Folds `input` into the accumulator, which is created if there is none.
    #[inline]
    pub fn add(&mut self, input: A::Input) -> Result<()> {
        let stored = self.cell.peek(&self.codec, &self.cell.key()?)?;
        let mut accumulator = stored.map_or_else(|| self.aggregate.create(), |(accumulator, _)| accumulator);
        self.aggregate.add(&mut accumulator, input);
        self.cell.set(&self.codec, &accumulator, None)
    }

    /// The result, unless nothing was added or the accumulator has expired.
    #[inline]
    pub fn get(&mut self) -> Result<Option<A::Output>> {
        Ok(self.cell.get(&self.codec)?.map(|accumulator| self.aggregate.result(accumulator)))
    }

    /// Removes the accumulator.
    #[inline]
    pub fn clear(&mut self) -> Result<()> {
        self.cell.clear()
    }
}
