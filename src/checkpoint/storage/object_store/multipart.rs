//! The requests of a multipart upload, each of which is repeated by itself.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{MultipartId, MultipartUpload, PutMultipartOptions, PutPayload, UploadPart};
use parking_lot::Mutex;

use super::provider::Provider;
use super::{Client, failure};

pub(super) struct Multipart {
    client: Client,
    path: Path,
    handle: Handle,
    parts: usize,
    bytes: u64,
}

enum Handle {
    Ours {
        provider: Arc<dyn Provider>,
        id: MultipartId,
        sent: Arc<Mutex<BTreeMap<usize, PartId>>>,
    },
    /// All that the caller's own store offers. It can be completed only once, so there its own retries must do.
    Theirs(Box<dyn MultipartUpload>),
}

impl Multipart {
    pub(super) async fn begin(client: Client, path: Path) -> io::Result<Self> {
        let Client { store, provider, retries } = &client;
        let handle = match provider.clone() {
            Some(provider) => {
                let id = retries.run(|| provider.create_multipart(&path)).await;
                id.map(|id| Handle::Ours { provider, id, sent: Arc::default() })
            }
            None => {
                let options = PutMultipartOptions::default().with_retry_policy(Arc::new(retries.clone()));
                retries.run(|| store.put_multipart_opts(&path, options.clone())).await.map(Handle::Theirs)
            }
        };
        Ok(Self { handle: handle.map_err(failure::to_io)?, client, path, parts: 0, bytes: 0 })
    }

    pub(super) fn parts(&self) -> usize {
        self.parts
    }

    pub(super) fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let index = self.parts;
        self.parts += 1;
        self.bytes += payload.content_length() as u64;
        match &mut self.handle {
            Handle::Theirs(upload) => upload.put_part(payload),
            Handle::Ours { provider, id, sent } => {
                let (provider, id, sent) = (provider.clone(), id.clone(), sent.clone());
                let (retries, path) = (self.client.retries.clone(), self.path.clone());
                Box::pin(async move {
                    let part = retries.run(|| provider.put_part(&path, &id, index, payload.clone())).await?;
                    sent.lock().insert(index, part);
                    Ok(())
                })
            }
        }
    }

    /// Call it once all parts have arrived. If it fails, it aborts.
    pub(super) async fn complete(mut self) -> io::Result<()> {
        let completed = match &mut self.handle {
            Handle::Theirs(upload) => upload.complete().await,
            Handle::Ours { provider, id, sent } => {
                let parts = Vec::from_iter(sent.lock().values().cloned());
                self.client.retries.run(|| provider.complete_multipart(&self.path, id, parts.clone())).await
            }
        };
        let Err(error) = completed else { return Ok(()) };
        // If only the reply was lost, a repeat finds no upload, but the object is there.
        if self.client.size_of(&self.path).await == Some(self.bytes) {
            return Ok(());
        }
        self.abort().await;
        Err(failure::to_io(error))
    }

    /// A failure is not reported, since it would hide the one that led here. A lifecycle rule removes what is left.
    pub(super) async fn abort(self) {
        let retries = &self.client.retries;
        match self.handle {
            Handle::Ours { provider, id, .. } => _ = retries.run(|| provider.abort_multipart(&self.path, &id)).await,
            Handle::Theirs(mut upload) => {
                let mut backoff = retries.backoff();
                while let Err(error) = upload.abort().await
                    && backoff.after(error).await.is_ok()
                {}
            }
        }
    }
}
