//! Refuses map keys whose `Ord` is contrary to the order of their encodings, which is the order that a map keeps.
//!
//! Serde does not show a wrapper such as `Reverse`. So each sample is compared with its neighbours: the values whose
//! encodings differ from its own in one byte.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::error::{CodecError, Result};
use crate::codec::{decode_key, encode_key};

/// Each neighbour costs as much as the whole sample, so only this many are tried.
const NEIGHBOURS_MAX: usize = 1024;

pub(in crate::codec) fn check<T: Serialize + DeserializeOwned>(
    sample: &T,
    compare: impl Fn(&T, &T) -> Ordering,
) -> Result<()> {
    let mut bytes = Vec::new();
    encode_key(sample, &mut bytes)?;
    let is_contrary = |at: usize| -> Result<bool> {
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        let neighbour = decode_key::<T>(&changed)?;
        // A type may normalise its input.
        changed.clear();
        encode_key(&neighbour, &mut changed)?;
        Ok(bytes != changed && compare(sample, &neighbour) == bytes.cmp(&changed).reverse())
    };
    // Bytes that the type rejects, even with a panic, are no neighbour.
    let mut outcomes =
        (0..bytes.len().min(NEIGHBOURS_MAX)).map(|at| catch_unwind(AssertUnwindSafe(|| is_contrary(at))));
    if outcomes.any(|outcome| matches!(outcome, Ok(Ok(true)))) {
        return Err(CodecError::new(
            "a map sorts its keys by their serialized fields, and this type's `Ord` sorts them otherwise, as `Reverse` \
             does (an integer `n` descends if it is stored as `!n`)",
        ));
    }
    Ok(())
}
