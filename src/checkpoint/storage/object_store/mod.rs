//! Checkpoints in an object store.
//!
//! A name never holds two contents, so any request may be repeated, also one that may have taken effect. An object
//! appears whole and is durable once its write is acknowledged, so there are no drafts and nothing to sync.

mod download;
mod failure;
mod multipart;
mod provider;
mod retry;
mod runtime;
mod upload;

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};

use self::download::Download;
use self::provider::Provider;
use self::retry::Retries;
use self::upload::Upload;
use super::{Sink, Storage};
use crate::budget::Budget;
use crate::error::{Error, IoContext, Result};
use crate::fs::{DiskFs, Fs};

/// What one bulk delete takes on S3.
const DELETE_KEYS_MAX: usize = 1000;

pub(in crate::checkpoint) struct Bucket {
    client: Client,
    prefix: Path,
    /// Names the bucket in messages.
    name: String,
}

#[derive(Clone)]
struct Client {
    store: Arc<dyn ObjectStore>,
    /// The same store, if we built it. It then repeats nothing by itself, so that every repeat is ours and is counted.
    provider: Option<Arc<dyn Provider>>,
    retries: Retries,
}

impl Bucket {
    pub(in crate::checkpoint) fn new(store: Arc<dyn ObjectStore>, prefix: &str) -> Result<Self> {
        let prefix = Path::parse(prefix).map_err(|error| Error::Invalid(format!("cannot use the prefix: {error}")))?;
        let name = store.to_string();
        Ok(Self { client: Client { store, provider: None, retries: Retries::default() }, prefix, name })
    }

    pub(in crate::checkpoint) fn from_url(url: &str) -> Result<Self> {
        let (provider, name, prefix) = provider::from_url(url)?;
        let mut bucket = Self { name, ..Self::new(provider.clone(), prefix)? };
        bucket.client.provider = Some(provider);
        Ok(bucket)
    }

    fn object(&self, key: &str) -> Path {
        self.prefix.parts().chain(Path::from(key).parts()).collect()
    }

    fn put(&self, key: &str, payload: PutPayload) -> Result<()> {
        runtime::run(self.client.clone().put(self.object(key), payload)).during("write", &self.path(key))
    }
}

impl Client {
    async fn put(self, path: Path, payload: PutPayload) -> io::Result<()> {
        self.retries.run(|| self.store.put(&path, payload.clone())).await.map(drop).map_err(failure::to_io)
    }

    async fn size_of(&self, path: &Path) -> Option<u64> {
        self.retries.run(|| self.store.head(path)).await.ok().map(|meta| meta.size)
    }

    async fn list(self, folder: Path) -> object_store::Result<Vec<ObjectMeta>> {
        let Some(provider) = &self.provider else {
            return Ok(self.retries.run(|| self.store.list_with_delimiter(Some(&folder))).await?.objects);
        };
        // Page by page: under throttling, a long listing that started over at each failure would never end.
        let (prefix, mut objects) = (format!("{folder}/"), Vec::new());
        let mut options = PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() };
        loop {
            let page = self.retries.run(|| provider.list_paginated(Some(&prefix), options.clone())).await?;
            objects.extend(page.result.objects);
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// Deletes in any order. Only what is left is tried again.
    async fn delete(self, mut paths: HashSet<Path>) -> io::Result<()> {
        let mut backoff = self.retries.backoff();
        loop {
            let (before, mut failed) = (paths.len(), None);
            let mut outcomes = self.store.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(path) => _ = paths.remove(&path),
                    Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) if failure::is_passing(&error) => failed = Some(error),
                    Err(error) => return Err(failure::to_io(error)),
                }
            }
            let Some(error) = failed else { return Ok(()) };
            if paths.len() < before {
                backoff = self.retries.backoff();
            }
            backoff.after(error).await.map_err(failure::to_io)?;
        }
    }
}

/// The folder and the extension, which together say what kind of file `key` is.
fn kind_of(key: &str) -> (Option<&str>, Option<&str>) {
    (key.split('/').next(), key.rsplit('.').next())
}

impl Storage for Bucket {
    fn path(&self, key: &str) -> PathBuf {
        format!("{}/{}", self.name, self.object(key)).trim_end_matches('/').into()
    }

    fn prepare(&self, _: &[&str]) -> Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.client.clone().list(self.object(folder));
        let objects = runtime::run(async { listing.await.map_err(failure::to_io) });
        let objects = objects.during("list", &self.path(folder))?;
        Ok(objects.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    fn open(&self, key: &str, range: Option<Range<u64>>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Download::open(self.client.clone(), self.object(key), range).during("open", &self.path(key))?))
    }

    fn write(&self, key: &str, budget: &Budget, produce: &mut dyn FnMut(Sink<'_>) -> Result<()>) -> Result<()> {
        let (mut upload, path) = (Upload::new(&self.client, self.object(key), budget), self.path(key));
        produce(&mut |bytes| upload.write(bytes).during("write", &path))?;
        upload.finish().during("write", &path)
    }

    fn mark(&self, key: &str) -> Result<()> {
        self.put(key, PutPayload::new())
    }

    fn publish(&self, _: &str, key: &str, bytes: &[u8]) -> Result<()> {
        self.put(key, bytes.to_vec().into())
    }

    fn sync(&self, _: &str) -> Result<()> {
        Ok(())
    }

    /// A bulk delete has no order and may fail in part, so each holds one kind of file and ends before the next
    /// begins. A crash then leaves no witness without its record, and no record without its data.
    fn remove(&self, keys: &[String]) -> Result<()> {
        let kinds = keys.chunk_by(|a, b| kind_of(a) == kind_of(b));
        kinds.flat_map(|kind| kind.chunks(DELETE_KEYS_MAX)).try_for_each(|batch| {
            let paths = batch.iter().map(|key| self.object(key)).collect();
            let folder = kind_of(&batch[0]).0.unwrap_or_default();
            runtime::run(self.client.clone().delete(paths)).during("remove files from", &self.path(folder))
        })
    }

    fn unique_id(&self) -> Result<u64> {
        DiskFs.unique_id().during("draw a random id for", &self.path(""))
    }

    fn retries(&self) -> u64 {
        self.client.retries.count()
    }
}
