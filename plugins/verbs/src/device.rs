//! Chooses a device, a port and a GID, and owns what the library makes.

use std::ffi::{CStr, c_int};
use std::io;
use std::net::Ipv6Addr;
use std::ptr::NonNull;

use mica_framework::kit::Library;
use mica_framework::prelude::*;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::params::Config;
use crate::sys::*;
use crate::wire::Address;

/// An object of the library's, destroyed on drop. Its holder keeps what it was made from in a
/// later field, so that this goes first.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `call` has just returned: null, with `errno` set, if it failed.
    ///
    /// # Safety
    /// `destroy` must be the function that frees `object`.
    pub unsafe fn new(
        call: &str,
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self> {
        let object =
            NonNull::new(object).ok_or_else(|| failure(call, io::Error::last_os_error()))?;
        Ok(Self { object, destroy })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// The members that the header shows and the library never changes.
    #[inline]
    pub fn fields(&self) -> &T {
        // SAFETY: the object lives until `self` is dropped.
        unsafe { self.object.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` paired the two, and this is the object's last use.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

/// The result of a call that returns 0 or an `errno` value.
#[inline]
pub fn checked(call: &str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(failure(call, io::Error::from_raw_os_error(code.abs()))),
    }
}

#[cold]
fn failure(call: &str, cause: io::Error) -> Error {
    let is_memory = matches!(
        Errno::from_io_error(&cause),
        Some(Errno::NOMEM | Errno::PERM)
    );
    match getrlimit(Resource::Memlock).current {
        Some(limit) if is_memory => Error::unavailable(format_args!(
            "{call}: {cause}; locked memory is limited to {} KiB, so raise it with `ulimit -l`",
            limit / 1024
        )),
        _ => Error::failed(format_args!("{call}: {cause}")),
    }
}

/// An open device, and the one port of it that the module uses.
pub struct Device {
    pub domain: Owned<ibv_pd>,
    pub context: Owned<ibv_context>,
    pub api: Api,
    pub order_api: Option<OrderApi>,
    pub name: String,
    pub limits: ibv_device_attr,
    pub port: Port,
    /// Whether its atomics are used, by this rank and on its memory.
    pub has_atomics: bool,
}

pub struct Port {
    pub number: u8,
    pub attributes: ibv_port_attr,
    pub gid: ibv_gid_entry,
}

impl Device {
    /// Opens the first device that fits the parameters.
    pub fn open(config: &Config) -> Result<Self> {
        let library = Library::open(&config.library, "btl_verbs_library")?;
        let (api, order_api) = (Api::find(&library)?, OrderApi::find(&library).ok());
        // Before Linux 5.12, a fork can leave registered pages to the child, and the device then
        // writes there. The answer is 0 if nothing prevents that yet.
        // SAFETY: the calls have no precondition.
        unsafe {
            if let Ok(fork) = ForkApi::find(&library)
                && (fork.ibv_is_fork_initialized)() == 0
            {
                (fork.ibv_fork_init)();
            }
        }
        let mut count = 0;
        // SAFETY: the call has no precondition.
        let list = unsafe { (api.ibv_get_device_list)(&mut count) };
        if list.is_null() {
            return Err(no_device(&[]));
        }
        let mut refusals = Vec::new();
        let found = (0..count as usize).find_map(|index| {
            // SAFETY: the list has `count` devices, and is freed only below.
            let opened = unsafe { Self::open_listed(api, order_api, *list.add(index), config) };
            opened
                .map_err(|refusal| refusals.push(refusal.to_string()))
                .ok()
        });
        // SAFETY: a device that has been opened outlives its list.
        unsafe { (api.ibv_free_device_list)(list) };
        found.ok_or_else(|| no_device(&refusals))
    }

    /// # Safety
    /// `device` must be in a list that has not been freed.
    unsafe fn open_listed(
        api: Api,
        order_api: Option<OrderApi>,
        device: *mut ibv_device,
        config: &Config,
    ) -> Result<Self> {
        // SAFETY: a listed device has a name.
        let name = unsafe { CStr::from_ptr((api.ibv_get_device_name)(device)) }.to_string_lossy();
        let open = || {
            if !config.device.is_empty() && !name.eq_ignore_ascii_case(config.device.trim()) {
                let wanted = &config.device;
                return Err(Error::unavailable(format_args!(
                    "btl_verbs_device is {wanted}"
                )));
            }
            let mut limits = ibv_device_attr::default();
            // SAFETY: each call gets a live object, and each result its own destructor.
            unsafe {
                let context = (api.ibv_open_device)(device);
                let context = Owned::new("ibv_open_device", context, api.ibv_close_device)?;
                checked(
                    "ibv_query_device",
                    (api.ibv_query_device)(context.as_ptr(), &mut limits),
                )?;
                let port = Port::choose(&api, &context, limits.phys_port_cnt, config)?;
                let domain = (api.ibv_alloc_pd)(context.as_ptr());
                let domain = Owned::new("ibv_alloc_pd", domain, api.ibv_dealloc_pd)?;
                let name = name.to_string();
                Ok(Self {
                    domain,
                    context,
                    api,
                    order_api,
                    name,
                    limits,
                    port,
                    has_atomics: match config.atomics.as_str() {
                        "auto" => limits.atomic_cap == IBV_ATOMIC_GLOB,
                        choice => choice == "on" && limits.atomic_cap != IBV_ATOMIC_NONE,
                    },
                })
            }
        };
        open().map_err(|refusal| refusal.within(&name))
    }

    /// What peers may do to memory that is open to writing.
    pub fn remote_writing(&self) -> c_int {
        match self.has_atomics {
            true => IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
            false => IBV_ACCESS_REMOTE_WRITE,
        }
    }

    pub fn is_ethernet(&self) -> bool {
        self.port.attributes.link_layer == IBV_LINK_LAYER_ETHERNET
    }

    /// The way to a peer's port.
    pub fn route(&self, to: &Address, config: &Config) -> ibv_ah_attr {
        ibv_ah_attr {
            grh: ibv_global_route {
                dgid: to.gid,
                sgid_index: self.port.gid.gid_index as u8,
                hop_limit: 64,
                traffic_class: config.traffic_class,
                ..Default::default()
            },
            dlid: to.lid,
            sl: config.service_level,
            is_global: self.is_ethernet().into(),
            port_num: self.port.number,
            ..Default::default()
        }
    }

    /// Why a work request failed.
    #[cold]
    pub fn completion_error(&self, completion: &ibv_wc) -> Error {
        // SAFETY: the call returns a static string for any status.
        let status = unsafe { CStr::from_ptr((self.api.ibv_wc_status_str)(completion.status)) };
        let (name, status, code) = (&self.name, status.to_string_lossy(), completion.vendor_err);
        let report = format!("{name} reports \"{status}\" (vendor code {code:#x})");
        match completion.status {
            IBV_WC_RETRY_EXC_ERR => Error::peer_lost(format_args!(
                "{report}: the peer has ended, or the fabric between the two is down"
            )),
            _ => Error::failed(report),
        }
    }
}

fn no_device(refusals: &[String]) -> Error {
    match refusals {
        [] => Error::unavailable("there is no RDMA device; `ibv_devices` lists them"),
        _ => Error::unavailable(format_args!(
            "no RDMA device is usable: {}",
            refusals.join("; ")
        )),
    }
}

impl Port {
    fn choose(api: &Api, context: &Owned<ibv_context>, count: u8, config: &Config) -> Result<Self> {
        for number in (1..=count).filter(|number| [0, *number].contains(&config.port)) {
            let mut attributes = ibv_port_attr::default();
            // SAFETY: the context is open.
            let code = unsafe { (api.ibv_query_port)(context.as_ptr(), number, &mut attributes) };
            checked("ibv_query_port", code)?;
            if attributes.state != IBV_PORT_ACTIVE {
                continue;
            }
            let indices = (0..attributes.gid_tbl_len.min(256))
                .filter(|index| [-1, *index].contains(&config.gid_index));
            let gids = indices.filter_map(|index| query_gid(api, context, number, index as u32));
            return match gids.min_by_key(preference) {
                Some(gid) => Ok(Self {
                    number,
                    attributes,
                    gid,
                }),
                None => Err(Error::unavailable(format_args!(
                    "port {number} has no GID that fits btl_verbs_gid_index = {}",
                    config.gid_index
                ))),
            };
        }
        Err(Error::unavailable(format_args!(
            "it has {count} port(s), and no active one fits btl_verbs_port = {}",
            config.port
        )))
    }
}

/// `None` for an empty entry of the port's table.
fn query_gid(
    api: &Api,
    context: &Owned<ibv_context>,
    port: u8,
    index: u32,
) -> Option<ibv_gid_entry> {
    let (mut entry, size) = (ibv_gid_entry::default(), size_of::<ibv_gid_entry>());
    // SAFETY: the context is open, and `size` is that of `entry`.
    let code = unsafe {
        (api._ibv_query_gid_ex)(context.as_ptr(), port.into(), index, &mut entry, 0, size)
    };
    (code == 0).then_some(entry)
}

/// Lower is better: RoCE v2 crosses routers, and a link-local address does not.
fn preference(entry: &ibv_gid_entry) -> impl Ord + use<> {
    let address = Ipv6Addr::from(entry.gid);
    (
        entry.gid_type != IBV_GID_TYPE_ROCE_V2,
        address.to_ipv4_mapped().is_none(),
        address.is_unicast_link_local(),
    )
}
