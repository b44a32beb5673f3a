//! A directory to run commands in.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use siltstone::{Builder, Key, Store};
use tempfile::TempDir;

static ENDPOINT: LazyLock<String> = LazyLock::new(|| crate::http::serve(crate::s3::handle));

pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        fs::create_dir(site.path("tmp")).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// For a job of one store.
    pub fn builder<K: Key + ?Sized>(&self) -> Builder<K> {
        Store::builder(self.path("work")).checkpoints(self.path("checkpoints"))
    }

    /// With static credentials for the mock, so that a cloud client asks nobody else.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_siltstone"));
        command.args(args).current_dir(&self.0).env_clear().env("TMPDIR", self.path("tmp")).env("TERM", "xterm");
        command.envs([("AWS_ENDPOINT_URL", ENDPOINT.as_str()), ("AWS_ALLOW_HTTP", "true")]);
        command.envs([("AWS_ACCESS_KEY_ID", crate::rig::KEY_ID), ("AWS_SECRET_ACCESS_KEY", "test-secret")]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The arguments are separated by single spaces.
    pub fn spawn(&self, line: &str) -> Child {
        self.command(&Vec::from_iter(line.split(' '))).spawn().unwrap()
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.finish(self.spawn(line))
    }

    #[track_caller]
    pub fn run_args(&self, args: &[&str]) -> Outcome {
        self.finish(self.command(args).spawn().unwrap())
    }

    /// However a command ends, it must leave no scratch folder.
    #[track_caller]
    pub fn finish(&self, child: Child) -> Outcome {
        let output = child.wait_with_output().unwrap();
        assert_eq!(fs::read_dir(self.path("tmp")).unwrap().count(), 0, "{output:?}");
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code(), out, err }
    }

    /// The files under `name`, by their paths from there.
    pub fn files(&self, name: &str) -> BTreeMap<String, Vec<u8>> {
        let root = self.path(name);
        let read = |path: PathBuf| (path.strip_prefix(&root).unwrap().display().to_string(), fs::read(&path).unwrap());
        tree(&root).into_iter().filter(|path| path.is_file()).map(read).collect()
    }
}

/// `path` and everything under it.
pub fn tree(path: &Path) -> Vec<PathBuf> {
    let below = fs::read_dir(path).into_iter().flatten().flat_map(|entry| tree(&entry.unwrap().path()));
    let mut paths = Vec::from_iter(below.chain([path.to_owned()]));
    paths.sort();
    paths
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    /// Standard error is no terminal, so success leaves nothing there.
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!((self.status, &*self.err), (Some(0), ""), "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub fn lines(self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn fails(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{self:?}");
        assert!(phrases.iter().all(|phrase| self.err.contains(phrase)), "{phrases:?} are not all in {self:?}");
        self
    }
}

/// Keys come in no useful order, but the entries of one do, and keep it here.
pub fn by_row(lines: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut lines = Vec::from_iter(lines);
    lines
        .sort_by_cached_key(|it| ["operator", "state", "subtask", "key", "namespace"].map(|name| it[name].to_string()));
    lines
}
