//! No bytes make the SST reader panic, hang or allocate without bound.

#![no_main]

use siltstone_fuzz as _;

libfuzzer_sys::fuzz_target!(|input: &[u8]| siltstone::fuzz::sst_reader(input));
