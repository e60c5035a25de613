//! What stands for `isolation` on systems other than Linux: no enclosure can be made.

use std::io;

use effectgate_core::error::Error;
use tokio::net::{TcpListener, TcpSocket};

use crate::copy::AsOwner;
use crate::folder::Folder;
use crate::process::Waiting;
use crate::spec::Spec;

pub(crate) enum Isolation {}

impl Isolation {
    pub(crate) async fn new(_: &Spec) -> Result<(Self, TcpListener), Error> {
        Err(crate::unavailable("that needs Linux; run the gate there"))
    }

    pub(crate) fn workspace(&self) -> io::Result<Folder> {
        match *self {}
    }

    pub(crate) fn as_owner<T: Send>(
        &self,
        _: impl FnOnce(AsOwner<'_>) -> Result<T, Error> + Send,
    ) -> Result<T, Error> {
        match *self {}
    }

    pub(crate) async fn prepare(&self, _: &str, _: &str) -> Result<Waiting, Error> {
        match *self {}
    }

    pub(crate) async fn socket(&self) -> io::Result<TcpSocket> {
        match *self {}
    }

    pub(crate) fn protections(&self) -> Vec<String> {
        match *self {}
    }
}
