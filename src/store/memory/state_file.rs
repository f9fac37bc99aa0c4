//! Keeps the counters in a file, from a thread of its own.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::Ordering::SeqCst,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{Memory, Shared, saved};
use crate::sync::lock;

const SAVE_EVERY: Duration = Duration::from_secs(3);
/// Without pauses, a save keeps its core for milliseconds at a time. Requests on that core wait for
/// it, and so do requests for an account that it has locked when the system takes the core away.
const PAUSE_PER_PIECE: Duration = Duration::from_micros(50);

/// An open state file. Dropping it saves once more, and then lets other processes open the file.
#[derive(Debug)]
pub(crate) struct StateFile {
    writer: Arc<Writer>,
    /// The thread stops when the sender drops.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

#[derive(Debug)]
struct Writer {
    path: PathBuf,
    counters: Arc<Shared>,
    /// The operating system's lock on this file keeps other processes out. The mutex keeps two
    /// saves in this process apart.
    lock_file: Mutex<File>,
}

impl StateFile {
    /// Loads the file into `memory`, if it exists. An error says what is wrong, and then the file
    /// is as it was.
    pub(crate) fn open(path: &Path, memory: &Memory, capacity: usize) -> Result<Self, String> {
        // A save replaces the file, and must not replace a link to it.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
        let path = path.map_err(|error| error.to_string())?;
        let lock_file = create(&beside(&path, ".lock")).map_err(|error| error.to_string())?;
        match fs4::FileExt::try_lock(&lock_file) {
            Ok(()) => {}
            Err(fs4::TryLockError::WouldBlock) => {
                return Err("another process or layer is using it".to_owned());
            }
            Err(fs4::TryLockError::Error(error)) => return Err(error.to_string()),
        }
        match fs::read(&path) {
            Ok(bytes) => saved::read(&memory.shared, capacity, &bytes)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.to_string()),
        }

        let writer = Arc::new(Writer {
            path,
            counters: Arc::clone(&memory.shared),
            lock_file: Mutex::new(lock_file),
        });
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("mcp-state-file".to_owned())
            .spawn({
                let writer = Arc::clone(&writer);
                move || writer.save_until(&stopped)
            })
            .map_err(|error| error.to_string())?;
        Ok(Self {
            writer,
            thread: Some((stop, thread)),
        })
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        self.writer.save()
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Writer {
    fn save_until(&self, stopped: &mpsc::Receiver<()>) {
        let mut is_failing = false;
        loop {
            let goes_on = stopped.recv_timeout(SAVE_EVERY) == Err(RecvTimeoutError::Timeout);
            if self.counters.has_changed.load(SeqCst) {
                let result = self.save();
                match (&result, is_failing) {
                    (Err(error), false) => {
                        tracing::error!("[MCP] Usage is not being saved: {error}")
                    }
                    (Ok(()), true) => tracing::warn!("[MCP] Usage is being saved again"),
                    _ => {}
                }
                is_failing = result.is_err();
            }
            if !goes_on {
                return;
            }
        }
    }

    fn save(&self) -> io::Result<()> {
        let _one_at_a_time = lock(&self.lock_file);
        self.counters.has_changed.store(false, SeqCst);
        self.replace_file().map_err(|error| {
            self.counters.has_changed.store(true, SeqCst);
            io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
        })
    }

    /// Writes a new file and renames it, so that a crash leaves either the old one or the new.
    fn replace_file(&self) -> io::Result<()> {
        let unfinished = beside(&self.path, ".new");
        let mut file = create(&unfinished)?;
        saved::write(&self.counters, |piece| {
            thread::sleep(PAUSE_PER_PIECE);
            file.write_all(piece)
        })?;
        file.sync_all()?;
        fs::rename(unfinished, &self.path)
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Only its owner may read the file, because callers' addresses can be recovered from it.
fn create(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}
