//! How much memory a command has, as its own `/proc` tells.
//!
//! A process may end at any moment, so whatever cannot be read counts as gone.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{self, AtFlags, Dir, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, pidfd_send_signal};

/// The `/proc` of one command, which lists its processes and no others.
pub(super) struct ProcFs(OwnedFd);

/// One process.
pub(super) struct Process {
    id: String,
    /// Its folder or, once its first thread has ended, that of another thread.
    folder: String,
    parent: u64,
    address_space: u64,
    page_tables: u64,
    /// Its private pages, in memory or in swap. It may still share some with a process that it forked from.
    private: u64,
}

/// The kernel's own file system in memory, which has every memfd and every shared anonymous mapping.
pub(super) struct SharedMemoryFs {
    device: u64,
    /// The device as `maps` spells it.
    device_name: String,
    mount: Option<u64>,
}

/// The bytes of each memfd and shared anonymous mapping, by inode.
#[derive(Default)]
pub(super) struct SharedMemory {
    /// What each really holds. An open descriptor tells that, and a mapping tells it only to root.
    pub(super) filled: HashMap<u64, u64>,
    /// How far each of the others is mapped. Resident sets would not do, since a page that leaves them all
    /// stays filled.
    pub(super) mapped: HashMap<u64, u64>,
}

/// A range of addresses, at which a file is mapped from `offset` on.
struct Mapping {
    inode: u64,
    start: u64,
    end: u64,
    offset: u64,
}

impl SharedMemoryFs {
    pub(super) fn find() -> io::Result<Self> {
        let sample = fs::memfd_create("sample", MemfdFlags::CLOEXEC)?;
        let device = fs::fstat(&sample)?.st_dev;
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", sample.as_raw_fd()))?;
        let device_name = format!("{:02x}:{:02x}", fs::major(device), fs::minor(device));
        Ok(Self { device, device_name, mount: number(&info, "mnt_id:") })
    }
}

impl ProcFs {
    /// The `/proc` of the command whose first process is `shell`. The command must not have started.
    pub(super) fn of(shell: Pid) -> io::Result<Self> {
        Ok(Self(File::open(format!("/proc/{}/root/proc", shell.as_raw_nonzero()))?.into()))
    }

    pub(super) fn processes(&self) -> Vec<Process> {
        let process = |id: String| {
            self.process(&id, id.clone())
                .or_else(|| self.threads(&id).find_map(|thread| self.process(&id, thread)))
        };
        self.numbered(".").into_iter().filter_map(process).collect()
    }

    /// The private memory of `processes`, with each page counted once. It is slow, since the kernel visits
    /// every page.
    pub(super) fn proportional_bytes(&self, processes: &[Process]) -> u64 {
        let share = |process: &Process| {
            let totals = self.read(&format!("{}/smaps_rollup", process.folder));
            bytes(&totals, "Pss_Anon:") + bytes(&totals, "SwapPss:") + process.page_tables
        };
        processes.iter().filter(|it| !self.is_vfork_child(it, processes)).map(share).sum()
    }

    /// The shared memory that `processes` have open or mapped. No file can be over `max_file` bytes.
    pub(super) fn shared_memory(
        &self,
        processes: &[Process],
        shared_fs: &SharedMemoryFs,
        max_file: u64,
    ) -> SharedMemory {
        let mut found = SharedMemory::default();
        for Process { folder, .. } in processes {
            let maps = self.read(&format!("{folder}/maps"));
            let mappings = maps.lines().filter_map(|it| Mapping::parse(it, &shared_fs.device_name));
            for Mapping { inode, start, end, offset } in mappings {
                let link = format!("{folder}/map_files/{start:x}-{end:x}");
                if let Ok(file) = fs::statat(&self.0, &link, AtFlags::empty()) {
                    found.filled.insert(inode, file.st_blocks as u64 * 512);
                } else {
                    let extent = found.mapped.entry(inode).or_default();
                    *extent = offset.saturating_add(end - start).max(*extent);
                }
            }
            for descriptor in self.numbered(&format!("{folder}/fdinfo")) {
                let link = format!("{folder}/fd/{descriptor}");
                match fs::statat(&self.0, &link, AtFlags::empty()) {
                    Ok(file) if file.st_dev == shared_fs.device => {
                        found.filled.insert(file.st_ino, file.st_blocks as u64 * 512);
                    }
                    // A process that is not dumpable tells an ordinary user only which files it has.
                    Err(Errno::ACCESS) => {
                        let info = self.read(&format!("{folder}/fdinfo/{descriptor}"));
                        let is_shared = number(&info, "mnt_id:") == shared_fs.mount;
                        if let Some(inode) = number(&info, "ino:").filter(|_| is_shared) {
                            found.filled.entry(inode).or_insert(max_file);
                        }
                    }
                    _ => {}
                }
            }
        }
        found
    }

    /// Kills every process, without waiting for the first one to get a processor and take them with it.
    pub(super) fn kill_all(&self) {
        for process in self.numbered(".").iter().filter_map(|id| self.open(id).ok()) {
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
    }

    fn process(&self, id: &str, folder: String) -> Option<Process> {
        let status = self.read(&format!("{folder}/status"));
        Some(Process {
            id: id.to_owned(),
            folder,
            parent: number(&status, "PPid:")?,
            address_space: number(&status, "VmSize:")?,
            page_tables: bytes(&status, "VmPTE:"),
            private: bytes(&status, "RssAnon:") + bytes(&status, "VmSwap:"),
        })
    }

    /// Until it runs its program, such a child reports all of its parent's memory as its own, while a thread of
    /// the parent waits for it uninterruptibly.
    fn is_vfork_child(&self, child: &Process, processes: &[Process]) -> bool {
        let is_waiting = |thread| self.read(&format!("{thread}/status")).contains("\nState:\tD");
        processes.iter().any(|parent| {
            parent.address_space == child.address_space
                && parent.id.parse() == Ok(child.parent)
                && self.threads(&parent.id).any(is_waiting)
        })
    }

    /// The folder of each thread of a process.
    fn threads(&self, id: &str) -> impl Iterator<Item = String> {
        let tasks = format!("{id}/task");
        self.numbered(&tasks).into_iter().map(move |thread| format!("{tasks}/{thread}"))
    }

    /// The names in `folder` that are numbers.
    fn numbered(&self, folder: &str) -> Vec<String> {
        let entries = self.open(folder).and_then(Dir::new).into_iter().flatten();
        let names = entries.map_while(Result::ok).map(|it| it.file_name().to_string_lossy().into());
        names.filter(|name: &String| name.starts_with(|it: char| it.is_ascii_digit())).collect()
    }

    fn read(&self, path: &str) -> String {
        let mut text = Vec::with_capacity(4096);
        let _ = self.open(path).map(|file| File::from(file).read_to_end(&mut text));
        String::from_utf8_lossy(&text).into_owned()
    }

    fn open(&self, path: &str) -> rustix::io::Result<OwnedFd> {
        fs::openat(&self.0, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    }
}

/// The most private memory that `processes` can have. A page that several share after a fork counts for each.
pub(super) fn resident_bytes(processes: &[Process]) -> u64 {
    processes.iter().map(|process| process.private + process.page_tables).sum()
}

impl Mapping {
    /// Reads a line of `maps`, if it is about a file on `device`.
    fn parse(line: &str, device: &str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.split(' ');
        let (range, offset) = (fields.next()?, fields.nth(1)?);
        fields.next().filter(|it| *it == device)?;
        let (start, end) = range.split_once('-')?;
        let inode = fields.next()?.parse().ok()?;
        Some(Self { inode, start: hex(start)?, end: hex(end)?, offset: hex(offset)? })
    }
}

/// The number on the line that begins with `key`.
fn number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// The size on the line that begins with `key`, which the kernel gives in KiB.
fn bytes(text: &str, key: &str) -> u64 {
    number(text, key).unwrap_or_default() * 1024
}
