//! The system calls that no command needs, and that have been ways into the kernel or past a limit.

use std::collections::BTreeMap;
use std::io;
use std::sync::LazyLock;

use libc::*;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

const REFUSED: &[c_long] = &[
    SYS_acct,
    SYS_add_key,
    SYS_bpf,
    SYS_delete_module,
    SYS_finit_module,
    SYS_fsconfig,
    SYS_fsmount,
    SYS_fsopen,
    SYS_fspick,
    SYS_init_module,
    SYS_io_uring_enter,
    SYS_io_uring_register,
    SYS_io_uring_setup,
    SYS_kexec_load,
    SYS_keyctl,
    SYS_memfd_secret,
    SYS_mount,
    SYS_move_mount,
    SYS_msgget,
    SYS_open_by_handle_at,
    SYS_open_tree,
    SYS_perf_event_open,
    SYS_pidfd_getfd,
    SYS_pivot_root,
    SYS_process_vm_readv,
    SYS_process_vm_writev,
    SYS_ptrace,
    SYS_quotactl,
    SYS_reboot,
    SYS_request_key,
    SYS_setns,
    SYS_shmget,
    SYS_swapoff,
    SYS_swapon,
    SYS_syslog,
    SYS_umount2,
    SYS_unshare,
    SYS_userfaultfd,
];

/// A network namespace does not hold every other kind: a vsock reaches the machine's own host.
const SOCKETS: [c_int; 4] = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK];

/// From this number on, x86-64 has each call again, for its x32 interface.
const X32: u32 = 0x4000_0000;

/// The filter, as bubblewrap reads it.
pub(super) fn program() -> io::Result<&'static [u8]> {
    static PROGRAM: LazyLock<Result<Vec<u8>, BackendError>> = LazyLock::new(compile);
    PROGRAM.as_deref().map_err(|why| {
        io::Error::other(format!("there is no seccomp filter for this machine: {why}"))
    })
}

/// Keeps this thread, and all that it starts, from having a Unix socket that could reach another by its path. Pairs
/// that are connected for good remain.
pub(super) fn refuse_unix_sockets() -> io::Result<()> {
    /// The bits of a socket's type that are not flags.
    const TYPE: u64 = 0xf;
    let rule = |index, comparison, value: c_int| {
        let is = SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value as u64);
        SeccompRule::new(vec![is?])
    };
    let pair_of = |kind| rule(1, SeccompCmpOp::MaskedEq(TYPE), kind);
    let compile = || {
        refusing(BTreeMap::from([
            (SYS_socket, vec![rule(0, SeccompCmpOp::Eq, AF_UNIX)?]),
            (SYS_socketpair, vec![pair_of(SOCK_DGRAM)?, pair_of(SOCK_RAW)?]),
        ]))
    };
    seccompiler::apply_filter(&compile().map_err(io::Error::other)?).map_err(io::Error::other)
}

fn refusing(rules: BTreeMap<c_long, Vec<SeccompRule>>) -> Result<BpfProgram, BackendError> {
    let refuse = SeccompAction::Errno(EPERM as u32);
    let machine = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, machine)?.try_into()
}

fn compile() -> Result<Vec<u8>, BackendError> {
    let is_not = |family: c_int| {
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64)
    };
    let other_socket =
        SeccompRule::new(SOCKETS.into_iter().map(is_not).collect::<Result<_, _>>()?)?;
    let mut rules: BTreeMap<_, _> = REFUSED.iter().map(|call| (*call, Vec::new())).collect();
    rules.insert(SYS_socket, vec![other_socket]);

    let refuse_x32 = [
        ((BPF_LD | BPF_W | BPF_ABS) as u16, 0, 0, 0),
        ((BPF_JMP | BPF_JGE | BPF_K) as u16, 0, 1, X32),
        ((BPF_RET | BPF_K) as u16, 0, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ];
    let rest = refusing(rules)?.into_iter().map(|it| (it.code, it.jt, it.jf, it.k));
    let bytes = |(code, jt, jf, k): (u16, u8, u8, u32)| {
        [&code.to_ne_bytes()[..], &[jt, jf], &k.to_ne_bytes()].concat()
    };
    Ok(refuse_x32.into_iter().chain(rest).flat_map(bytes).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

    use super::*;

    #[test]
    fn without_landlock_no_unix_socket_can_reach_one_outside() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("outside");
        let _outside = UnixListener::bind(&path).unwrap();
        UnixStream::connect(&path).unwrap();
        let confined = std::thread::spawn(move || {
            refuse_unix_sockets().unwrap();
            assert_eq!(UnixStream::connect(&path).unwrap_err().raw_os_error(), Some(EPERM));
            assert_eq!(UnixDatagram::pair().unwrap_err().raw_os_error(), Some(EPERM));
            UnixStream::pair().unwrap();
        });
        confined.join().unwrap();
    }
}
