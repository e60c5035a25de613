//! A gate under caps on memory and processor time, for requests that might blow up.

use std::fs;

use super::site::{Server, Site};

/// The most writable memory that the gate may map, in KiB. That counts what the allocator only
/// reserves, so it is a backstop, and tests assert on [`Server::peak_mib`].
const MAX_DATA_KIB: u64 = 1000 << 10;

/// The processor time after which the kernel ends the gate, in seconds.
const MAX_SECONDS: u64 = 120;

impl Site {
    /// [`Site::serve`], for a gate that dies before it can exhaust the machine.
    pub(crate) fn serve_capped(&self) -> Server {
        let script = format!(
            "ulimit -c 0 && ulimit -d {MAX_DATA_KIB} && ulimit -t {MAX_SECONDS} && exec \"$@\""
        );
        Server::start(&mut self.in_shell(&script, "serve --listen 127.0.0.1:0"))
    }
}

impl Server {
    /// The most resident memory that the gate has had so far, in MiB. Only Linux tells.
    pub(crate) fn peak_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let Some(peak) = peak else { panic!("the gate has ended") };
        peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    }
}
