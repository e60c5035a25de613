//! Moving a tunnel's bytes, in flat memory.

use std::any::Any;
use std::io;

use hyper::upgrade::{Parts, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::server::Io;
use super::write_timeout::WriteTimeout;

/// After this many bytes in one direction, the rest is moved within the kernel. That takes a pipe, of which a user
/// can have only so many at full size.
const LARGE: u64 = if cfg!(target_os = "linux") { 1 << 20 } else { u64::MAX };

/// The connection under an upgrade, so that [`join`] can tell a plain socket.
pub(super) fn taken_over(upgraded: Upgraded) -> Box<dyn Io> {
    match upgraded.downcast::<TokioIo<WriteTimeout<Box<dyn Io>>>>() {
        Ok(Parts { io, read_buf, .. }) if read_buf.is_empty() => io.into_inner().into_inner(),
        // The client has not waited for the answer.
        Ok(Parts { io, read_buf, .. }) => {
            let (reader, writer) = tokio::io::split(io.into_inner());
            Box::new(tokio::io::join(io::Cursor::new(read_buf).chain(reader), writer))
        }
        Err(upgraded) => Box::new(TokioIo::new(upgraded)),
    }
}

/// Passes on all that either side sends, until both have ended or one fails.
pub(super) async fn join(mut client: Box<dyn Io>, mut host: TcpStream) {
    let Some(client) = (&mut *client as &mut dyn Any).downcast_mut::<TcpStream>() else {
        return drop(copy_bidirectional(&mut client, &mut host).await);
    };
    let ((from_client, to_client), (from_host, to_host)) = (client.split(), host.split());
    let _ = tokio::try_join!(pump(from_client, to_host), pump(from_host, to_client));
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
    if copy(&mut (&mut from).take(LARGE), &mut to).await? == LARGE {
        #[cfg(target_os = "linux")]
        splice_all(from.as_ref(), to.as_ref()).await?;
    }
    to.shutdown().await
}

#[cfg(target_os = "linux")]
async fn splice_all(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};
    use tokio::io::Interest;

    const PIPE_BYTES: usize = 1 << 20;
    let ((out, into), flags) = (io::pipe()?, SpliceFlags::NONBLOCK);
    // A smaller pipe is only slower.
    let _ = fcntl_setpipe_size(&into, PIPE_BYTES);
    let fill = || Ok(splice(from, None, &into, None, PIPE_BYTES, flags)?);
    while let mut left @ 1.. = from.async_io(Interest::READABLE, fill).await? {
        while left > 0 {
            let drain = || Ok(splice(&out, None, to, None, left, flags)?);
            left -= to.async_io(Interest::WRITABLE, drain).await?;
        }
    }
    Ok(())
}
