//! A place in a bucket, and a job whose state can be checked.

use std::env;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::TryStreamExt;
use siltstone::object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use siltstone::object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use siltstone::{Builder, CheckpointReport, Location, Store, ValueState, key_group};
use tempfile::TempDir;

use crate::s3::{self, Bucket, Fault, Op};

pub const KEY_ID: &str = "test-key-id";
pub const SECRET: &str = "test-secret";
/// This many keys make a file of five parts.
pub const LARGE: Range<u64> = 0..5500;

static EXTERNAL: LazyLock<Option<String>> = LazyLock::new(|| env::var("SILTSTONE_S3_ENDPOINT").ok());

/// Points the environment at the test's server and at no other. Force it before any client is built.
pub static ENDPOINT: LazyLock<String> = LazyLock::new(|| {
    let endpoint = EXTERNAL.clone().unwrap_or_else(|| crate::http::serve(s3::handle));
    let is_foreign = |name: &str| name.starts_with("AWS_") || name.to_lowercase().ends_with("_proxy");
    // SAFETY: all else in this process reads the environment through `std::env`, which takes a lock.
    unsafe {
        env::vars_os().filter(|(name, _)| is_foreign(&name.to_string_lossy())).for_each(|it| env::remove_var(it.0));
        variables(&endpoint).into_iter().for_each(|(name, value)| env::set_var(name, value));
    }
    endpoint
});

pub fn variables(endpoint: &str) -> [(&str, &str); 4] {
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
    ]
}

pub struct Rig {
    bucket: String,
    prefix: String,
    mock: Option<Arc<Mutex<Bucket>>>,
    pub dir: TempDir,
    pub location: Location,
}

impl Rig {
    pub fn new() -> Self {
        LazyLock::force(&ENDPOINT);
        let unique = format!("t{:016x}", fastrand::u64(..));
        let (mock, bucket, prefix) = match *EXTERNAL {
            Some(_) => (None, "siltstone".to_owned(), unique),
            None => (Some(s3::create_bucket(&unique)), unique, "jobs".to_owned()),
        };
        let location = format!("s3://{bucket}/{prefix}/job").into();
        Self { bucket, prefix, mock, dir: TempDir::new().unwrap(), location }
    }

    /// With a client that the caller has built, which repeats nothing by itself.
    pub fn with_own_client(timeout: Duration) -> Self {
        let rig = Self::new();
        let client = (rig.client().with_retry(RetryConfig { max_retries: 0, ..Default::default() }))
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), format!("{}ms", timeout.as_millis()));
        Self { location: Location::object_store(Arc::new(client.build().unwrap()), &rig.key("job")), ..rig }
    }

    pub fn both() -> [Self; 2] {
        [Self::new(), Self::with_own_client(Duration::from_secs(30))]
    }

    /// It relies on the TLS provider that opening a URL has installed.
    fn client(&self) -> AmazonS3Builder {
        AmazonS3Builder::from_env().with_bucket_name(&self.bucket)
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    pub fn url(&self, name: &str) -> String {
        format!("s3://{}/{}", self.bucket, self.key(name))
    }

    fn directly<T>(&self, work: impl AsyncFnOnce(AmazonS3) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(work(self.client().build().unwrap()))
    }

    /// The names under `folder`, in order.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let folder = self.key(folder).into();
        let objects: Vec<_> = self.directly(async |s3| s3.list(Some(&folder)).try_collect().await.unwrap());
        objects.iter().map(|object| object.location.filename().unwrap().to_owned()).collect()
    }

    pub fn put(&self, name: &str) {
        self.directly(async |s3| s3.put(&self.key(name).into(), "planted".into()).await.unwrap());
    }

    pub fn mock(&self) -> MutexGuard<'_, Bucket> {
        self.mock.as_ref().expect("faults need the in-process server").lock().unwrap()
    }

    pub fn script(&self, script: impl FnMut(Op, &str) -> Option<Fault> + Send + 'static) {
        self.mock().script = Some(Box::new(script));
    }

    /// Meets the next requests of one kind, for keys with this ending, with `faults` in turn.
    pub fn fail(&self, op: Op, ending: &'static str, faults: &[Fault]) {
        let mut faults = Vec::from(faults).into_iter();
        self.script(move |asked, key| if asked == op && key.ends_with(ending) { faults.next() } else { None });
    }

    pub fn requests(&self, op: Op) -> usize {
        self.mock().log.iter().filter(|(asked, _)| *asked == op).count()
    }

    /// A store with a new, empty working directory.
    pub fn builder(&self) -> Builder<u64> {
        // Each flush is then one file, large enough to go in parts.
        let mut tuning = siltstone::engine::Tuning::default();
        tuning.step_bytes = tuning.file_bytes_max;
        let builder = Store::builder(self.dir.path().join(fastrand::u64(..).to_string()));
        builder.checkpoints(self.location.clone()).tuning(tuning)
    }

    pub fn open(&self) -> Store<u64> {
        self.builder().open().unwrap()
    }
}

/// 4 KiB that do not compress.
fn value_of(key: u64) -> Vec<u8> {
    let (mut random, mut value) = (fastrand::Rng::with_seed(key), vec![0; 4096]);
    random.fill(&mut value);
    value
}

fn owned(store: &Store<u64>, keys: Range<u64>) -> Vec<u64> {
    keys.filter(|key| store.key_groups().contains(key_group(key, 128).unwrap())).collect()
}

/// Writes those of `keys` that the store owns.
pub fn write(store: &mut Store<u64>, keys: Range<u64>) {
    let state = store.register(ValueState::<Vec<u8>>::new("values")).unwrap();
    for key in owned(store, keys) {
        store.key(&key).state(state).set(&value_of(key)).unwrap();
    }
}

/// Writes `keys` and checkpoints, with their end as the position.
pub fn commit(store: &mut Store<u64>, keys: Range<u64>) -> CheckpointReport {
    write(store, keys.clone());
    let report = store.checkpoint(&keys.end).unwrap().wait().unwrap();
    assert!(report.cleanup_failure.is_none(), "{report}");
    report
}

/// Checks that the store holds its keys below `end`, and not the next ones.
pub fn check(store: &mut Store<u64>, end: u64) {
    assert!(store.positions::<u64>().unwrap().iter().all(|position| *position == end));
    let state = store.register(ValueState::<Vec<u8>>::new("values")).unwrap();
    for key in owned(store, 0..end + 20) {
        assert!(store.key(&key).state(state).get().unwrap() == (key < end).then(|| value_of(key)), "key {key}");
    }
}
