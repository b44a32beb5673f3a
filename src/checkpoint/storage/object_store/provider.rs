//! Builds a cloud provider's client from a URL and the environment.

use std::sync::Arc;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ObjectStore, RetryConfig};

use super::failure::without_secrets;
use crate::error::{Error, Result};

/// A store in which each page of a listing and each step of an upload can be repeated by itself.
pub(super) trait Provider: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Provider for T {}

type Built = object_store::Result<Arc<dyn Provider>>;

/// Returns the client, the bucket's URL and the prefix. It makes no request, and quotes no URL that might hold a secret.
pub(super) fn from_url(url: &str) -> Result<(Arc<dyn Provider>, String, &str)> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let build: fn(&str, RetryConfig) -> Built = match scheme {
        "s3" => {
            |name, retry| Ok(Arc::new(AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry).build()?))
        }
        "gs" => |name, retry| {
            Ok(Arc::new(GoogleCloudStorageBuilder::from_env().with_bucket_name(name).with_retry(retry).build()?))
        },
        "az" => |name, retry| {
            Ok(Arc::new(MicrosoftAzureBuilder::from_env().with_container_name(name).with_retry(retry).build()?))
        },
        _ => {
            return Err(Error::Invalid(format!(
                "cannot keep checkpoints at a {scheme}:// URL; use a path, file:///, s3://, gs:// or az://"
            )));
        }
    };
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let is_name = bucket.starts_with(|it: char| it.is_ascii_alphanumeric())
        && bucket.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
    if !is_name || prefix.contains(['?', '#']) {
        return Err(Error::Invalid(format!(
            "the URL must read {scheme}://bucket/prefix; credentials, endpoint and options come from the environment"
        )));
    }
    ensure_tls_provider();
    let name = format!("{scheme}://{bucket}");
    match build(bucket, RetryConfig { max_retries: 0, ..RetryConfig::default() }) {
        Ok(provider) => Ok((provider, name, prefix)),
        Err(error) => Err(Error::Invalid(format!("cannot use {name}: {}", without_secrets(error.to_string())))),
    }
}

/// The HTTP client panics without one. This changes nothing if the program has chosen its own.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds far faster than aws-lc")]
fn ensure_tls_provider() {
    _ = rustls::crypto::ring::default_provider().install_default();
}
