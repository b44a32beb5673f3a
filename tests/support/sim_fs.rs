//! A file system in memory that knows what is durable, and fails on demand.
//!
//! It keeps no more than POSIX promises: bytes are durable after a sync of their file, and names after a sync of
//! their directory. Calls through [`Fs`] are numbered operations, which can fail or be hooked. The inherent methods
//! are the test's own view, and are neither counted nor failed.
#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use siltstone::fs::{FileWriter, Fs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpKind {
    CreateDir,
    SyncDir,
    List,
    Create,
    Write,
    SyncFile,
    Open,
    Read,
    Map,
    Rename,
    Remove,
    Lock,
}

/// An operation that is about to happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Op {
    /// How many came before it.
    pub number: u64,
    pub kind: OpKind,
    pub path: PathBuf,
}

type Hook = Box<dyn FnMut(&SimFs, &Op) -> io::Result<()> + Send>;

/// Clones share their files and faults.
#[derive(Clone)]
pub struct SimFs(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    dirs: BTreeMap<PathBuf, Dir>,
    locked: BTreeSet<PathBuf>,
    ids_drawn: u64,
    ops: u64,
    bytes_read: BTreeMap<PathBuf, u64>,
    times_named: BTreeMap<PathBuf, u32>,
    failing: Range<u64>,
    capacity_bytes: Option<usize>,
    ignored_syncs: Vec<(OpKind, PathBuf)>,
    hook: Option<Hook>,
}

#[derive(Default)]
struct Dir {
    entries: BTreeMap<String, Node>,
    synced: BTreeMap<String, Node>,
    unsynced: Vec<Change>,
}

/// Names that change together or not at all.
type Change = Vec<(String, Option<Node>)>;

#[derive(Clone)]
enum Node {
    Dir,
    File(Arc<Mutex<Inode>>),
}

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    synced_bytes: usize,
    /// As on Linux, a later sync then succeeds without saving the bytes.
    sync_failed: bool,
}

impl Node {
    fn durable(bytes: Vec<u8>) -> Self {
        Self::File(Arc::new(Mutex::new(Inode { synced_bytes: bytes.len(), bytes, sync_failed: false })))
    }
}

impl Inode {
    fn after_power_cut(&self, rng: &mut Rng) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        let tear = rng.usize(self.synced_bytes..=bytes.len());
        match rng.u8(..4) {
            0 => bytes.truncate(self.synced_bytes),
            1 => bytes.truncate(tear),
            // The length and the later pages reached the disk, and the earlier pages did not.
            2 => bytes[self.synced_bytes..tear].fill(0),
            _ => {}
        }
        bytes
    }
}

fn apply(entries: &mut BTreeMap<String, Node>, change: &Change) {
    for (name, node) in change {
        match node {
            Some(node) => entries.insert(name.clone(), node.clone()),
            None => entries.remove(name),
        };
    }
}

/// The root is also the current directory.
fn normal(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

impl Dir {
    fn change(&mut self, change: Change) {
        apply(&mut self.entries, &change);
        self.unsynced.push(change);
    }

    fn change_durably(&mut self, name: String, node: Option<Node>) {
        self.unsynced.iter_mut().for_each(|change| change.retain(|(other, _)| *other != name));
        let change = vec![(name, node)];
        apply(&mut self.entries, &change);
        apply(&mut self.synced, &change);
    }
}

impl State {
    fn dir(&mut self, dir: &Path) -> io::Result<&mut Dir> {
        self.dirs.get_mut(&normal(dir)).ok_or(ErrorKind::NotFound.into())
    }

    fn parent(&mut self, path: &Path) -> io::Result<(&mut Dir, String)> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::AlreadyExists)?;
        Ok((self.dir(dir)?, name.to_string_lossy().into_owned()))
    }

    fn file(&mut self, path: &Path) -> io::Result<Arc<Mutex<Inode>>> {
        let (dir, name) = self.parent(path)?;
        match dir.entries.get(&name).ok_or(ErrorKind::NotFound)? {
            Node::File(inode) => Ok(inode.clone()),
            Node::Dir => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<()> {
        let (dir, name) = self.parent(path)?;
        if dir.entries.contains_key(&name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        dir.change(vec![(name, Some(node))]);
        *self.times_named.entry(normal(path)).or_default() += 1;
        Ok(())
    }

    fn files(&self) -> impl Iterator<Item = (PathBuf, usize)> {
        self.dirs.iter().flat_map(|(path, dir)| {
            dir.entries.iter().filter_map(|(name, node)| match node {
                Node::File(inode) => Some((path.join(name), inode.lock().bytes.len())),
                Node::Dir => None,
            })
        })
    }

    fn ignores(&self, kind: OpKind, path: &Path) -> bool {
        self.ignored_syncs.iter().any(|(ignored, under)| *ignored == kind && normal(path).starts_with(under))
    }
}

impl Default for SimFs {
    fn default() -> Self {
        let dirs = BTreeMap::from([(PathBuf::new(), Dir::default())]);
        Self(Arc::new(Mutex::new(State { dirs, ..State::default() })))
    }
}

/// Faults.
impl SimFs {
    /// What a machine could find after losing power now. Each unsynced creation, rename and removal is kept or lost
    /// on its own, and unsynced bytes are kept, lost or torn. The image has no faults and no locks.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        self.image(Some(Rng::with_seed(seed)))
    }

    /// An independent copy with nothing lost, as after the process is killed.
    pub fn after_kill(&self) -> Self {
        self.image(None)
    }

    fn image(&self, mut losses: Option<Rng>) -> Self {
        let state = self.0.lock();
        let mut image = State { ids_drawn: state.ids_drawn, ..State::default() };
        let mut reachable = vec![PathBuf::new()];
        while let Some(path) = reachable.pop() {
            let dir = &state.dirs[&path];
            let mut entries = dir.synced.clone();
            let kept = dir.unsynced.iter().filter(|_| losses.as_mut().is_none_or(Rng::bool));
            kept.for_each(|change| apply(&mut entries, change));
            for (name, node) in &mut entries {
                match (&node, &mut losses) {
                    (Node::Dir, _) => reachable.push(path.join(name)),
                    (Node::File(inode), losses) => {
                        let inode = inode.lock();
                        let bytes = losses.as_mut().map_or_else(|| inode.bytes.clone(), |it| inode.after_power_cut(it));
                        drop(inode);
                        *node = Node::durable(bytes);
                    }
                }
            }
            image.dirs.insert(path, Dir { synced: entries.clone(), entries, unsynced: Vec::new() });
        }
        Self(Arc::new(Mutex::new(image)))
    }

    /// Fails the operation with this number. It then has no effect.
    pub fn fail_at(&self, number: u64) {
        self.0.lock().failing = number..number + 1;
    }

    /// Fails every operation from this number on.
    pub fn fail_from(&self, number: u64) {
        self.0.lock().failing = number..u64::MAX;
    }

    /// A write that would take all files past this size stores what fits, and the next fails with `StorageFull`.
    pub fn set_capacity(&self, bytes: usize) {
        self.0.lock().capacity_bytes = Some(bytes);
    }

    /// Makes [`OpKind::SyncFile`] or [`OpKind::SyncDir`] succeed without effect, at and below `under`.
    pub fn ignore_syncs(&self, kind: OpKind, under: impl AsRef<Path>) {
        self.0.lock().ignored_syncs.push((kind, normal(under.as_ref())));
    }

    /// Runs `hook` before each operation, which fails if the hook does. Operations that happen while it runs, on
    /// any thread, are not hooked.
    pub fn before_each(&self, hook: impl FnMut(&Self, &Op) -> io::Result<()> + Send + 'static) {
        self.0.lock().hook = Some(Box::new(hook));
    }

    /// Runs `hook` before the operation with this number.
    pub fn before(&self, number: u64, hook: impl FnOnce() + Send + 'static) {
        let mut hook = Some(hook);
        self.before_each(move |_, op| {
            hook.take_if(|_| op.number == number).into_iter().for_each(|hook| hook());
            Ok(())
        });
    }

    /// Ends failures, the hook and the limit on size.
    pub fn heal(&self) {
        let mut state = self.0.lock();
        let hook = state.hook.take();
        (state.failing, state.capacity_bytes) = (0..0, None);
        // The hook may own a store, which does I/O when it is dropped.
        drop(state);
        drop(hook);
    }

    fn begin(&self, kind: OpKind, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        let (number, hook) = (state.ops, state.hook.take());
        let fails = state.failing.contains(&number);
        state.ops += 1;
        drop(state);
        if let Some(mut hook) = hook {
            let verdict = hook(self, &Op { number, kind, path: normal(path) });
            self.0.lock().hook.get_or_insert(hook);
            verdict?;
        }
        if fails { Err(io::Error::other(format!("injected failure of operation {number}"))) } else { Ok(()) }
    }
}

/// The test's own view. Its changes are durable at once.
impl SimFs {
    /// How many operations have begun, which is the number of the next.
    pub fn ops(&self) -> u64 {
        self.0.lock().ops
    }

    /// The bytes read through [`Fs::open`] at and below `under`.
    pub fn bytes_read(&self, under: impl AsRef<Path>) -> u64 {
        let under = normal(under.as_ref());
        self.0.lock().bytes_read.iter().filter(|(path, _)| path.starts_with(&under)).map(|(_, bytes)| bytes).sum()
    }

    /// The files at and below `under`, with their lengths.
    pub fn files(&self, under: impl AsRef<Path>) -> BTreeMap<PathBuf, usize> {
        let under = normal(under.as_ref());
        self.0.lock().files().filter(|(path, _)| path.starts_with(&under)).collect()
    }

    /// The paths at and below `under` that have been created or renamed to more than once.
    pub fn names_reused(&self, under: impl AsRef<Path>) -> Vec<PathBuf> {
        let (under, state) = (normal(under.as_ref()), self.0.lock());
        let reused = state.times_named.iter().filter(|(path, times)| path.starts_with(&under) && **times > 1);
        reused.map(|(path, _)| path.clone()).collect()
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        Some(self.0.lock().file(path.as_ref()).ok()?.lock().bytes.clone())
    }

    /// Creates or replaces a file. Maps of the old one keep their bytes.
    pub fn put(&self, path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) {
        let mut state = self.0.lock();
        let (dir, name) = state.parent(path.as_ref()).expect("the directory exists");
        dir.change_durably(name, Some(Node::durable(bytes.into())));
    }

    /// Removes a file, or a directory with all that it holds.
    pub fn delete(&self, path: impl AsRef<Path>) {
        let (path, mut state) = (normal(path.as_ref()), self.0.lock());
        if let Ok((dir, name)) = state.parent(&path) {
            dir.change_durably(name, None);
        }
        state.dirs.retain(|dir, _| !dir.starts_with(&path));
    }
}

impl Fs for SimFs {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.begin(OpKind::CreateDir, dir)?;
        let mut state = self.0.lock();
        state.add(dir, Node::Dir)?;
        state.dirs.insert(normal(dir), Dir::default());
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.begin(OpKind::SyncDir, dir)?;
        let mut state = self.0.lock();
        let ignored = state.ignores(OpKind::SyncDir, dir);
        let Dir { synced, unsynced, .. } = state.dir(dir)?;
        if !ignored {
            unsynced.drain(..).for_each(|change| apply(synced, &change));
        }
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.begin(OpKind::List, dir)?;
        // Backwards, since no caller may count on an order.
        Ok(self.0.lock().dir(dir)?.entries.keys().rev().cloned().collect())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        self.begin(OpKind::Create, path)?;
        let inode = Arc::<Mutex<Inode>>::default();
        self.0.lock().add(path, Node::File(inode.clone()))?;
        Ok(Box::new(OpenFile { fs: self.clone(), path: normal(path), inode, offset: 0 }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.open_at(path, 0)
    }

    fn open_at(&self, path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        self.begin(OpKind::Open, path)?;
        let inode = self.0.lock().file(path)?;
        let offset = inode.lock().bytes.len().min(offset as usize);
        Ok(Box::new(OpenFile { fs: self.clone(), path: normal(path), inode, offset }))
    }

    fn map(&self, path: &Path) -> io::Result<Bytes> {
        self.begin(OpKind::Map, path)?;
        Ok(self.0.lock().file(path)?.lock().bytes.clone().into())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.begin(OpKind::Rename, from)?;
        assert_eq!(from.parent(), to.parent(), "a rename stays within its directory");
        let mut state = self.0.lock();
        let (inode, new_name) = (state.file(from)?, state.parent(to)?.1);
        let (dir, old_name) = state.parent(from)?;
        dir.change(vec![(old_name, None), (new_name, Some(Node::File(inode)))]);
        *state.times_named.entry(normal(to)).or_default() += 1;
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.begin(OpKind::Remove, path)?;
        let mut state = self.0.lock();
        state.file(path)?;
        let (dir, name) = state.parent(path)?;
        dir.change(vec![(name, None)]);
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.begin(OpKind::Lock, path)?;
        let mut state = self.0.lock();
        if state.file(path).is_err() {
            state.add(path, Node::File(Arc::default()))?;
        }
        if !state.locked.insert(normal(path)) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock { fs: self.clone(), path: normal(path) }))
    }

    fn unique_id(&self) -> io::Result<u64> {
        let mut state = self.0.lock();
        state.ids_drawn += 1;
        Ok(state.ids_drawn)
    }
}

impl fmt::Debug for SimFs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimFs")
    }
}

struct OpenFile {
    fs: SimFs,
    path: PathBuf,
    inode: Arc<Mutex<Inode>>,
    /// Of the next read.
    offset: usize,
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fs.begin(OpKind::Read, &self.path)?;
        let len = (&self.inode.lock().bytes[self.offset..]).read(buffer)?;
        self.offset += len;
        *self.fs.0.lock().bytes_read.entry(self.path.clone()).or_default() += len as u64;
        Ok(len)
    }
}

impl Write for OpenFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.fs.begin(OpKind::Write, &self.path)?;
        let state = self.fs.0.lock();
        let free = |capacity: usize| capacity.saturating_sub(state.files().map(|(_, len)| len).sum());
        match state.capacity_bytes.map_or(usize::MAX, free) {
            0 => Err(ErrorKind::StorageFull.into()),
            free => self.inode.lock().bytes.write(&bytes[..bytes.len().min(free)]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileWriter for OpenFile {
    fn sync(&mut self) -> io::Result<()> {
        self.fs.begin(OpKind::SyncFile, &self.path).inspect_err(|_| self.inode.lock().sync_failed = true)?;
        let ignored = self.fs.0.lock().ignores(OpKind::SyncFile, &self.path);
        let mut inode = self.inode.lock();
        if !ignored && !inode.sync_failed {
            inode.synced_bytes = inode.bytes.len();
        }
        Ok(())
    }
}

struct Lock {
    fs: SimFs,
    path: PathBuf,
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.fs.0.lock().locked.remove(&self.path);
    }
}
