//! What a child does between `fork` and `exec`. A process with threads cannot enter a user namespace, so it
//! cannot be done anywhere else. This is all of the crate's unsafe code.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use rustix::fs::CWD;
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_change, mount_remount,
    move_mount, open_tree,
};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};
use rustix::thread::move_into_link_name_space;
use tokio::net::TcpListener;
use tokio::process::Command;

use super::arguments::STAGE;
use crate::spec::{GATE_ADDRESS, Limits};

const MAX_OPEN_FILES: u64 = 4096;

/// Commands give way to the gate.
const NICENESS: i32 = 10;

const BACKLOG: i32 = 128;

/// How many sockets one child makes, so that not every connection costs a process.
const SOCKETS: usize = 16;

/// A sandbox's namespaces, in the order in which they are entered.
pub(super) struct Namespaces([File; 4]);

impl Namespaces {
    /// The namespaces of the process with this folder in `/proc`.
    pub(super) fn of(process: &Path) -> io::Result<Self> {
        let open = |name| File::open(process.join("ns").join(name));
        Ok(Self([open("user")?, open("net")?, open("ipc")?, open("mnt")?]))
    }

    fn enter(&self) -> rustix::io::Result<()> {
        self.0.iter().try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))
    }
}

/// A folder or file that is to be mounted, with all that is mounted under it.
pub(super) struct Mount {
    pub(super) source: PathBuf,
    pub(super) target: PathBuf,
    pub(super) is_read_only: bool,
}

/// Has `command` run in these namespaces, under these limits, and with `inherited` left open.
///
/// The limit on processes is set once inside, where it counts those of this sandbox alone.
pub(super) fn confine(
    command: &mut Command,
    namespaces: Arc<Namespaces>,
    limits: Limits,
    cgroup: Option<File>,
    inherited: [OwnedFd; 2],
) {
    let resources = [
        (Resource::Nproc, limits.processes),
        (Resource::Data, limits.memory),
        (Resource::Fsize, limits.disk),
        (Resource::Nofile, MAX_OPEN_FILES),
        (Resource::Core, 0),
    ];
    before_exec(command, move || {
        if let Some(cgroup) = &cgroup {
            rustix::io::write(cgroup, b"0")?;
        }
        namespaces.enter()?;
        for (resource, wanted) in resources {
            let limit = Some(getrlimit(resource).maximum.map_or(wanted, |most| most.min(wanted)));
            setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
        // It fails only where the gate is itself nicer than that.
        let _ = setpriority_process(None, NICENESS);
        inherited.iter().try_for_each(|it| fcntl_setfd(it, FdFlags::empty()))
    });
}

/// Limits the number of files in new namespaces, which bubblewrap cannot, and gives the gate's listener inside them.
pub(super) async fn set_up(
    bubblewrap: Command,
    namespaces: &Arc<Namespaces>,
    limits: Limits,
) -> io::Result<TcpListener> {
    let (stage, files) =
        (CString::new(STAGE)?, CString::new(format!("nr_inodes={}", limits.files()))?);
    let mut sockets = sockets_from(bubblewrap, namespaces, move |outside| {
        mount_remount(&*stage, MountFlags::NOSUID | MountFlags::NODEV, &*files)?;
        send(outside, &listener(GATE_ADDRESS.into())?)
    })
    .await?;
    TcpListener::from_std(sockets.pop().ok_or(io::ErrorKind::NotFound)?.into())
}

/// Has `command` run in these namespaces, with `inherited` left open.
pub(super) fn join(command: &mut Command, namespaces: Arc<Namespaces>, inherited: [OwnedFd; 2]) {
    before_exec(command, move || {
        namespaces.enter()?;
        inherited.iter().try_for_each(|it| fcntl_setfd(it, FdFlags::empty()))
    });
}

/// Makes `mounts` in new namespaces, and gives a listener at each of `addresses` inside them.
pub(super) async fn set_up_exec(
    bubblewrap: Command,
    namespaces: &Arc<Namespaces>,
    mounts: Vec<Mount>,
    addresses: &[SocketAddr],
) -> io::Result<Vec<std::net::TcpListener>> {
    let (make_mounts, addresses) = (mounter(mounts)?, addresses.to_vec());
    let sockets = sockets_from(bubblewrap, namespaces, move |outside| {
        make_mounts()?;
        // From now on, a mount that is made here reaches the command's own namespace too.
        mount_change(c"/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;
        addresses.iter().try_for_each(|address| send(outside, &listener(*address)?))
    });
    Ok(sockets.await?.into_iter().map(Into::into).collect())
}

/// Makes `mounts` in namespaces that [`set_up_exec`] has set up.
pub(super) async fn mount(
    bubblewrap: Command,
    namespaces: &Arc<Namespaces>,
    mounts: Vec<Mount>,
) -> io::Result<()> {
    let make_mounts = mounter(mounts)?;
    sockets_from(bubblewrap, namespaces, move |_| make_mounts()).await.map(drop)
}

/// What makes `mounts`. Unlike bubblewrap, it mounts a link itself, and not what the link leads to.
fn mounter(mounts: Vec<Mount>) -> io::Result<impl Fn() -> rustix::io::Result<()>> {
    let text = |path: PathBuf| CString::new(path.into_os_string().into_vec());
    let mounts =
        mounts.into_iter().map(|it| Ok((text(it.source)?, text(it.target)?, it.is_read_only)));
    let mounts: Vec<_> = mounts.collect::<io::Result<_>>()?;
    let copy = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    let make = move |(source, target, is_read_only): &(CString, CString, bool)| {
        let tree = open_tree(CWD, source.as_c_str(), copy)?;
        restrict(&tree, *is_read_only)?;
        move_mount(&tree, c"", CWD, target.as_c_str(), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
    };
    // The path may have led through an earlier cover, which a replacement from outside has just taken off.
    let make_twice = move |mount: &_| {
        make(mount).or_else(|why| if why == Errno::INVAL { make(mount) } else { Err(why) })
    };
    // A file that has just gone is being replaced once more, which the next look at it shows.
    let unless_gone = |why| if why == Errno::NOENT { Ok(()) } else { Err(why) };
    Ok(move || mounts.iter().try_for_each(|mount| make_twice(mount).or_else(unless_gone)))
}

/// Gives a copy of a tree the flags that bubblewrap would otherwise set by its path, which may be a link's.
#[expect(unsafe_code, reason = "rustix has no `mount_setattr`")]
fn restrict(tree: &OwnedFd, is_read_only: bool) -> rustix::io::Result<()> {
    let read_only = if is_read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | read_only,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let (path, flags) = (c"".as_ptr(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    let size = size_of_val(&attributes);
    // SAFETY: the call only reads the path and the attributes, which outlive it, and it is given their true size.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree.as_raw_fd(), path, flags, &attributes, size)
    };
    Errno::from_io_error(&io::Error::last_os_error()).filter(|_| result != 0).map_or(Ok(()), Err)
}

/// Some unconnected sockets of the network in these namespaces.
pub(super) async fn sockets(
    bubblewrap: Command,
    namespaces: &Arc<Namespaces>,
) -> io::Result<Vec<OwnedFd>> {
    let make = |outside: &UnixDatagram| {
        (0..SOCKETS).try_for_each(|_| send(outside, &tcp_socket(AddressFamily::INET)?))
    };
    sockets_from(bubblewrap, namespaces, make).await
}

/// Gives the sockets that `make` sends from inside. A child runs it, and then has `bubblewrap` do nothing.
async fn sockets_from(
    mut bubblewrap: Command,
    namespaces: &Arc<Namespaces>,
    make: impl Fn(&UnixDatagram) -> rustix::io::Result<()> + Send + Sync + 'static,
) -> io::Result<Vec<OwnedFd>> {
    let ((ours, theirs), namespaces) = (UnixDatagram::pair()?, Arc::clone(namespaces));
    bubblewrap.arg("--version").stdin(Stdio::null()).stdout(Stdio::null());
    before_exec(&mut bubblewrap, move || namespaces.enter().and_then(|()| make(&theirs)));
    bubblewrap.status().await?;
    Ok(std::iter::from_fn(|| receive(&ours)).collect())
}

fn listener(address: SocketAddr) -> rustix::io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = tcp_socket(family)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG).map(|()| socket)
}

fn tcp_socket(family: AddressFamily) -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(family, SocketType::STREAM, flags, None)
}

/// It never waits, since nobody receives until the child has ended.
fn send(outside: &UnixDatagram, socket: &OwnedFd) -> rustix::io::Result<()> {
    let (mut space, sockets) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [socket.as_fd()]);
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&sockets));
    net::sendmsg(outside, &[IoSlice::new(b".")], &mut rights, SendFlags::DONTWAIT).map(drop)
}

fn receive(inside: &UnixDatagram) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    net::recvmsg(inside, &mut [IoSliceMut::new(&mut [0])], &mut rights, flags).ok()?;
    rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    })
}

#[expect(unsafe_code, reason = "the standard library has no safe way to act between fork and exec")]
fn before_exec(
    command: &mut Command,
    act: impl Fn() -> rustix::io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: the callers above, and what they are given, make only
    // direct system calls, on values that were built before the fork.
    // They allocate nothing and take no lock, and neither does making an `io::Error` of a number.
    // `close_range` takes no pointer and, with this flag, closes nothing before `exec`.
    unsafe {
        command.pre_exec(move || {
            // The gate may have been started with descriptors that its children would inherit.
            match libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) {
                0 => Ok(act()?),
                _ => Err(io::Error::last_os_error()),
            }
        })
    };
}
