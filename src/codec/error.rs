//! The error of every codec.

use std::fmt::Display;
use std::sync::Arc;

/// A value could not be encoded, bytes could not be decoded, or a type cannot be stored.
// One thin pointer, so that `Result<(), CodecError>` is returned in a register.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(Arc<String>);

pub(super) type Result<T, E = CodecError> = std::result::Result<T, E>;

impl CodecError {
    /// An error that displays as `message`.
    #[cold]
    #[inline(never)]
    pub fn new(message: impl Display) -> Self {
        Self(Arc::new(message.to_string()))
    }

    #[cold]
    pub(super) fn truncated() -> Self {
        Self::new("the bytes end before the value does")
    }

    #[cold]
    pub(super) fn invalid(what: &str) -> Self {
        Self::new(format_args!("the bytes hold an invalid {what}"))
    }

    #[cold]
    pub(super) fn too_deep(depth_max: u32) -> Self {
        Self::new(format_args!("the value nests more than {depth_max} levels deep"))
    }

    #[cold]
    pub(super) fn too_many(count: u64, bytes: usize) -> Self {
        Self::new(format_args!("a collection has {count} elements, too many for {bytes} bytes"))
    }

    #[cold]
    pub(super) fn needs_tags() -> Self {
        Self::new(
            "it needs a self-describing format (as `#[serde(untagged)]`, `#[serde(tag)]`, `#[serde(flatten)]` and \
             `serde_json::Value` do), but no field names or type tags are stored",
        )
    }
}

impl serde::ser::Error for CodecError {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for CodecError {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}
