//! How typed state behaves, on each of the three backends.

#[macro_use]
#[path = "../support/site.rs"]
mod site;
#[path = "../support/sum_and_count.rs"]
mod sum_and_count;

mod backends;
mod changes;
mod compression;
mod event_time;
mod garbage;
mod large;
mod limits;
mod order;
mod prefetch;
mod readers;
mod reporting;
mod traits;

use std::fmt::Debug;
use std::time::Duration;

use siltstone::{Builder, Error, Result, Store, Ttl};

const TTL: Ttl = Ttl::after_write(Duration::from_millis(100));

/// Takes a checkpoint, closes the store and opens it again through `builder`.
fn restart(mut store: Store<str>, builder: Builder<str>) -> Store<str> {
    store.checkpoint(&()).unwrap().wait().unwrap();
    store.close().unwrap();
    builder.open().unwrap()
}

#[track_caller]
fn assert_mentions(error: &Error, words: &[&str]) {
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

#[track_caller]
fn assert_invalid(result: Result<impl Debug>, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Invalid(_)), "{error:?}");
    assert_mentions(&error, words);
}

#[track_caller]
fn assert_incompatible(result: Result<impl Debug>, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Incompatible(_)), "{error:?}");
    assert_mentions(&error, words);
}
