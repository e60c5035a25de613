//! The limit on a sandbox's whole memory, where there is no cgroup to enforce it.
//!
//! The kernel's other limits are for one process, and leave out shared memory. So a thread measures the
//! sandbox for as long as it has commands, and ends the command that takes it over the limit.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, pidfd_send_signal};

use super::usage::{ProcFs, SharedMemory, SharedMemoryFs, resident_bytes};
use crate::spec::Limits;

/// The pause between measurements is the time in which the room that is left could be filled at this rate, in
/// bytes a second, and lies within these bounds.
const FILL_RATE: f64 = (8u64 << 30) as f64;
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// Within those bounds, a pause is also this many times as long as the measurement before it.
const REST: u32 = 4;

/// One sandbox's watchdog.
pub(super) struct Watchdog {
    limits: Limits,
    /// A folder of the sandbox's file system, which is in memory.
    files: OwnedFd,
    shared_fs: SharedMemoryFs,
    /// The oldest first. A thread is measuring exactly while there is a list.
    commands: Mutex<Option<Vec<Weak<Watched>>>>,
}

/// A command, which is measured for as long as this is kept.
pub(super) struct Watched {
    /// A pidfd of its first process.
    shell: OwnedFd,
    proc: ProcFs,
    is_over: AtomicBool,
}

/// What a sandbox held at one moment, in bytes.
#[derive(Default)]
struct Measurement {
    total: u64,
    files: u64,
    /// What each command has, the oldest first.
    commands: Vec<(Weak<Watched>, u64)>,
    /// Each piece of shared memory, by inode.
    shared: HashMap<u64, u64>,
}

impl Watched {
    /// Whether it has been ended for taking its sandbox over the limit.
    pub(super) fn is_over(&self) -> bool {
        self.is_over.load(Ordering::SeqCst)
    }

    fn end(&self) {
        self.is_over.store(true, Ordering::SeqCst);
        let _ = pidfd_send_signal(&self.shell, Signal::KILL);
        self.proc.kill_all();
    }
}

impl Watchdog {
    pub(super) fn new(limits: Limits, files: OwnedFd) -> io::Result<Arc<Self>> {
        let shared_fs = SharedMemoryFs::find()?;
        Ok(Arc::new(Self { limits, files, shared_fs, commands: Mutex::default() }))
    }

    /// Watches a command that has not started, given the id and a pidfd of its first process.
    pub(super) fn watch(self: &Arc<Self>, id: Pid, shell: OwnedFd) -> io::Result<Arc<Watched>> {
        let watched = Arc::new(Watched { shell, proc: ProcFs::of(id)?, is_over: false.into() });
        let mut commands = self.commands.lock();
        if commands.is_none() {
            // A thread of its own, so that no load on the gate delays it.
            let watchdog = Arc::clone(self);
            thread::Builder::new().name("sandbox-memory".into()).spawn(move || watchdog.run())?;
        }
        commands.get_or_insert_default().push(Arc::downgrade(&watched));
        Ok(watched)
    }

    fn run(&self) {
        let mut within = Measurement { files: self.file_bytes(), ..Measurement::default() };
        let mut was_over = false;
        thread::sleep(MIN_PAUSE);
        while let Some(commands) = self.commands() {
            let began = Instant::now();
            let now = self.measure(commands, &within);
            match self.limits.memory.checked_sub(now.total) {
                Some(room) => {
                    (within, was_over) = (now, false);
                    let pause = Duration::from_secs_f64(room as f64 / FILL_RATE);
                    thread::sleep(pause.max(began.elapsed() * REST).clamp(MIN_PAUSE, MAX_PAUSE));
                }
                // Processes are read one by one, so a page that changes hands meanwhile may count twice.
                None if !was_over => was_over = true,
                None => {
                    now.fastest_growing(&within).inspect(|command| command.end());
                    was_over = false;
                }
            }
        }
    }

    /// The commands that are running. Once there are none, the thread must end.
    fn commands(&self) -> Option<Vec<Arc<Watched>>> {
        let mut listed = self.commands.lock();
        let running = listed.iter().flatten().filter_map(Weak::upgrade);
        let running: Vec<_> = running.filter(|command| !command.is_over()).collect();
        *listed = (!running.is_empty()).then(|| running.iter().map(Arc::downgrade).collect());
        listed.is_some().then_some(running)
    }

    fn measure(&self, commands: Vec<Arc<Watched>>, before: &Measurement) -> Measurement {
        let mut now = Measurement { files: self.file_bytes(), ..Measurement::default() };
        let mut seen = Vec::new();
        for command in commands {
            let processes = command.proc.processes();
            let found = command.proc.shared_memory(&processes, &self.shared_fs, self.limits.disk);
            let shared = now.add_shared(found, before);
            seen.push((command, processes, shared));
        }
        let outside_processes = sum(now.shared.values().copied().chain([now.files]));
        let at_most = sum(seen.iter().map(|(_, processes, _)| resident_bytes(processes)));
        let may_be_over = at_most.saturating_add(outside_processes) > self.limits.memory;

        now.total = outside_processes;
        for (command, processes, shared) in seen {
            let resident = resident_bytes(&processes);
            let private =
                if may_be_over { command.proc.proportional_bytes(&processes) } else { resident };
            now.total = now.total.saturating_add(private);
            now.commands.push((Arc::downgrade(&command), private.saturating_add(shared)));
        }
        now
    }

    fn file_bytes(&self) -> u64 {
        rustix::fs::fstatvfs(&self.files).map_or(0, |it| (it.f_blocks - it.f_bfree) * it.f_frsize)
    }
}

impl Measurement {
    /// Adds one command's shared memory, and gives the bytes of it that no older command has.
    fn add_shared(&mut self, SharedMemory { filled, mapped }: SharedMemory, before: &Self) -> u64 {
        // Unmapping a part of a mapping frees nothing.
        let mapped = mapped.into_iter().map(|(inode, extent)| {
            (inode, extent.max(before.shared.get(&inode).copied().unwrap_or_default()))
        });
        let mut added = 0u64;
        for (inode, bytes) in filled.into_iter().chain(mapped) {
            self.shared.entry(inode).or_insert_with(|| {
                added = added.saturating_add(bytes);
                bytes
            });
        }
        added
    }

    /// The command that has grown most since `before`. Nothing says who wrote a file, so the newest command
    /// answers for those.
    fn fastest_growing(&self, before: &Self) -> Option<Arc<Watched>> {
        let growth = |(index, (command, bytes)): (usize, &(Weak<Watched>, u64))| {
            let earlier = before.commands.iter().find(|(other, _)| other.ptr_eq(command));
            let own = bytes.saturating_sub(earlier.map_or(0, |(_, bytes)| *bytes));
            let is_newest = index + 1 == self.commands.len();
            own.saturating_add(if is_newest { self.files.saturating_sub(before.files) } else { 0 })
        };
        let (_, (command, _)) = self.commands.iter().enumerate().max_by_key(|it| growth(*it))?;
        command.upgrade()
    }
}

/// A command chooses the size of its mappings, so the sum must not wrap.
fn sum(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}
