//! Request heads, which anyone can send.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::harness::{REFUND, Site, refund};

#[test]
#[expect(clippy::disallowed_methods, reason = "a test dials the gate that it started")]
fn a_thousand_endless_heads_get_431_and_take_little_memory() {
    rlimit::increase_nofile_limit(4096).unwrap();
    let site = Site::new();
    let gate = site.serve_capped();
    let begin = |bytes: usize| {
        let mut stream = TcpStream::connect(gate.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.set_write_timeout(Some(Duration::from_secs(30))).unwrap();
        // The gate may close before it has read all of it.
        let _ = stream
            .write_all(format!("GET /healthz HTTP/1.1\r\nx: {}", "a".repeat(bytes)).as_bytes());
        stream
    };
    let over: Vec<_> = (0..1000).map(|_| begin(400_000)).collect();
    assert!(gate.peak_mib() < 150, "{} MiB", gate.peak_mib());

    // Each of these stays open, with a buffer of 128 KiB.
    let _just_under: Vec<_> = (0..1000).map(|_| begin(65_000)).collect();
    let with_cookies = gate.client("trusted").with("cookie", "a".repeat(60_000));
    with_cookies.call(REFUND, refund(7)).succeeded();
    assert!(gate.peak_mib() < 280, "{} MiB", gate.peak_mib());
    for mut stream in over {
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 431");
    }
}
