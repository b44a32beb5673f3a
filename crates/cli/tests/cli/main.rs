//! Runs the real binary on checkpoints that the library has written.

mod buckets;
mod copies;
mod damage;
mod inspect;
mod job;
mod mistakes;
mod rows;
mod serving;
mod site;

#[allow(dead_code, reason = "the library's tests use the rest of the mock")]
#[path = "../../../../tests/object_storage/http.rs"]
mod http;
#[allow(dead_code, reason = "the library's tests use the rest of the mock")]
#[path = "../../../../tests/object_storage/s3.rs"]
mod s3;

/// Where the mock looks for the key that it accepts.
mod rig {
    pub const KEY_ID: &str = "test-key-id";
}
