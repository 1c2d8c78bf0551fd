//! How a reader gets the filler's `memfd` while the filler does something else.
//!
//! The filler listens on an abstract socket, and never accepts. Connecting is enough to learn its
//! process and user from the kernel, and `/proc` then opens its `memfd`. No file is left behind.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};

use mica_framework::kit::fd_passing::own_users_process;
use mica_framework::{Context, Error, Result};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Takes `name` on this host, unless another vector has it.
pub fn claim(name: &str) -> Result<Option<OwnedFd>> {
    let (beacon, address) = socket(name)?;
    match net::bind(&beacon, &address) {
        Err(Errno::ADDRINUSE) => Ok(None),
        bound => bound.map(|()| Some(beacon)).context("naming the vector"),
    }
}

/// Lets readers in, once the `memfd` with the claimed name is ready.
pub fn announce(beacon: &OwnedFd) -> Result<()> {
    net::listen(beacon, i32::MAX).context("announcing the vector")
}

/// Opens the `memfd` called `name`, for reading.
pub fn find(name: &str) -> Result<File> {
    let absent =
        || Error::unavailable("no process of this job on this host has it open for filling");
    let (probe, address) = socket(name)?;
    match net::connect(&probe, &address) {
        Err(Errno::CONNREFUSED) => return Err(absent()),
        connected => connected.context("reaching the process that fills it")?,
    }
    let folder = format!("/proc/{}/fd", own_users_process(probe.as_fd())?);
    let wanted = format!("/memfd:{name} (deleted)");
    let descriptors = fs::read_dir(&folder).context(&folder)?.flatten();
    let path = descriptors
        .map(|entry| entry.path())
        .find(|path| fs::read_link(path).is_ok_and(|target| target.as_os_str() == &*wanted));
    File::open(path.ok_or_else(absent)?).context(&folder)
}

fn socket(name: &str) -> Result<(OwnedFd, SocketAddrUnix)> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None);
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes());
    Ok((
        socket.context("socket")?,
        address.context("the vector's name")?,
    ))
}
