//! Keys, values and access patterns, all decided by the seed.
//!
//! Keys and values are computed from their index with a few multiplications, which costs less than fetching them from
//! a table would. Access patterns cost more, so they are drawn before the clock starts.

use std::fmt;

use anyhow::Result;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use crate::engine::Key;

/// 2^64 divided by the golden ratio: odd, and with evenly spread multiples.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct Data {
    key_salt: u64,
    payload_salt: u64,
    random: Xoshiro256PlusPlus,
}

impl Data {
    /// Every `stream` of one seed has the same keys and payloads, and its own access patterns.
    pub fn new(seed: u64, stream: u64) -> Self {
        let mut salts = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (key_salt, payload_salt) = salts.random();
        Self { key_salt, payload_salt, random: Xoshiro256PlusPlus::seed_from_u64(salts.random::<u64>() ^ stream) }
    }

    /// Distinct indexes give distinct keys, in no order.
    #[inline]
    pub fn key(&self, index: u64) -> Key {
        let word = scatter(index ^ self.key_salt);
        let mut key = Key::default();
        key[..8].copy_from_slice(&word.to_le_bytes());
        key[8..].copy_from_slice(&word.wrapping_mul(GOLDEN).to_le_bytes()[6..]);
        key
    }

    /// An incompressible value or list element.
    #[inline]
    pub fn payload<const BYTES: usize>(&self, index: u64) -> [u8; BYTES] {
        let mut payload = [0; BYTES];
        for (lane, word) in (0..).zip(payload.as_chunks_mut().0) {
            *word = scatter((index * BYTES as u64 + lane) ^ self.payload_salt).to_le_bytes();
        }
        payload
    }

    /// `count` indexes below `bound`, all equally likely.
    pub fn uniform(&mut self, count: u32, bound: u32) -> Vec<u32> {
        (0..count).map(|_| self.random.random_range(0..bound)).collect()
    }

    /// Every index below `count` once, in no order.
    pub fn shuffled(&mut self, count: u32) -> Vec<u32> {
        let mut indexes: Vec<_> = (0..count).collect();
        indexes.shuffle(&mut self.random);
        indexes
    }

    /// `count` indexes below `bound`, Zipf-distributed. How hot an index is has nothing to do with its age.
    pub fn zipf(&mut self, count: u32, bound: u32, exponent: f64) -> Result<Vec<u32>> {
        // Multiplying by a prime above any bound permutes the indexes.
        const PRIME: u128 = (1 << 61) - 1;
        let ranks = (&mut self.random).sample_iter(Zipf::new(f64::from(bound), exponent)?);
        Ok(ranks.take(count as usize).map(|rank| (rank as u128 * PRIME % u128::from(bound)) as u32).collect())
    }
}

/// A bijection that spreads neighbouring numbers over all 64 bits.
#[inline]
fn scatter(word: u64) -> u64 {
    let round = |word: u64| {
        let product = word.wrapping_mul(GOLDEN);
        product ^ (product >> 32)
    };
    round(round(word))
}

/// A digest of the bytes that a workload read, and of their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum(u64);

impl Checksum {
    #[inline]
    pub fn add<const BYTES: usize>(&mut self, bytes: &[u8; BYTES]) {
        const { assert!(BYTES.is_multiple_of(8)) };
        for word in bytes.as_chunks().0 {
            // Adding one keeps zeros from passing unnoticed.
            self.0 = (self.0.rotate_left(23) ^ u64::from_le_bytes(*word)).wrapping_mul(GOLDEN).wrapping_add(1);
        }
    }

    /// Adds bytes of any length.
    #[inline]
    pub fn add_slice(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<8>();
        words.iter().for_each(|word| self.add(word));
        self.add(&rest.iter().fold(1, |word: u64, &byte| word << 8 | u64::from(byte)).to_le_bytes());
    }

    /// Adds another digest. The order of consecutive calls does not matter.
    #[inline]
    pub fn add_unordered(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(scatter(other.0));
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}
