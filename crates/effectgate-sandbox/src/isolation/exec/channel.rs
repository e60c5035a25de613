//! Messages between `exec` and the gate that serves it, which may carry listeners.

use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};

use super::path_of;
use crate::folder::Folder;

/// The most descriptors that Linux takes with one message.
const MAX_LISTENERS: usize = 253;

/// The largest message, in bytes.
const MAX_BYTES: u32 = 16 << 20;

/// One end of a Unix socket. Each message is a byte that carries its listeners, a length, and JSON.
pub struct Channel(UnixStream);

/// Where a running gate waits for `exec`: a socket in a folder that confined programs cannot see.
pub struct Entrance {
    listener: UnixListener,
    socket: Socket,
    /// Tells the socket from one that a later gate has put in its place.
    inode: u64,
}

impl Entrance {
    /// Takes the place of any earlier one at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let socket = Socket::at(path)?;
        let _ = fs::remove_file(&socket.path);
        let listener = UnixListener::bind(&socket.path)?;
        Ok(Self { listener, inode: socket.path.metadata()?.ino(), socket })
    }

    /// The next channel from this user.
    pub async fn accept(&self) -> io::Result<Channel> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream.peer_cred().is_ok_and(|it| it.uid() == geteuid().as_raw()) {
                return Ok(Channel(stream));
            }
        }
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        if self.socket.path.metadata().is_ok_and(|it| it.ino() == self.inode) {
            let _ = fs::remove_file(&self.socket.path);
        }
    }
}

/// A socket's path has at most 107 bytes, so it goes by way of the open folder.
struct Socket {
    path: PathBuf,
    _folder: Folder,
}

impl Socket {
    fn at(path: &Path) -> io::Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        let folder = Folder::open(folder)?;
        Ok(Self { path: path_of(&folder).join(name), _folder: folder })
    }
}

impl Channel {
    /// A channel to the [`Entrance`] at `path`.
    pub async fn connect(path: &Path) -> io::Result<Self> {
        let socket = Socket::at(path)?;
        UnixStream::connect(&socket.path).await.map(Self)
    }

    /// Both ends of a new channel.
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    /// Sends `message`, with a copy of each of `listeners`.
    pub async fn send(
        &mut self,
        message: &impl Serialize,
        listeners: &[TcpListener],
    ) -> io::Result<()> {
        let (Self(stream), json) = (self, serde_json::to_vec(message)?);
        let sockets: Vec<_> = listeners.iter().map(AsFd::as_fd).collect();
        let send_listeners = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_LISTENERS))];
            let mut rights = SendAncillaryBuffer::new(&mut space);
            if !rights.push(SendAncillaryMessage::ScmRights(&sockets)) {
                return Err(io::Error::other("there are too many listeners"));
            }
            Ok(net::sendmsg(&*stream, &[IoSlice::new(b".")], &mut rights, SendFlags::NOSIGNAL)?)
        };
        stream.async_io(Interest::WRITABLE, send_listeners).await?;
        stream.write_u32(json.len().try_into().map_err(io::Error::other)?).await?;
        stream.write_all(&json).await
    }

    /// Returns once a message has begun to come, or the other end has gone. It is cancel-safe.
    pub async fn readable(&self) {
        let peek = || Ok(net::recv(&self.0, &mut [0], RecvFlags::PEEK)?);
        let _ = self.0.async_io(Interest::READABLE, peek).await;
    }

    /// The next message, with its listeners.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<TcpListener>)> {
        let Self(stream) = self;
        let receive_listeners = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_LISTENERS))];
            let (mut rights, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
            let first = &mut [IoSliceMut::new(&mut byte)];
            net::recvmsg(&*stream, first, &mut rights, RecvFlags::CMSG_CLOEXEC)?;
            let sockets = rights.drain().filter_map(|message| match message {
                RecvAncillaryMessage::ScmRights(sockets) => Some(sockets),
                _ => None,
            });
            Ok(sockets.flatten().map(TcpListener::from).collect())
        };
        let listeners = stream.async_io(Interest::READABLE, receive_listeners).await?;
        let length = stream.read_u32().await?;
        let mut json = Vec::new();
        stream.take(length.min(MAX_BYTES).into()).read_to_end(&mut json).await?;
        Ok((serde_json::from_slice(&json)?, listeners))
    }
}
