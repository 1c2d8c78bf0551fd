//! Asks libfabric what it offers, and chooses.

use std::ffi::{CStr, CString};
use std::net::SocketAddr;
use std::{iter, ptr, slice};

use mica_framework::JobInfo;
use mica_framework::kit::Library;
use mica_framework::prelude::*;

use crate::object::{checked, failure, text};
use crate::params::Config;
use crate::sys::*;
use crate::vacant::Vacant;

/// Providers without a device of their own.
const WITHOUT_DEVICE: [&str; 7] = ["shm", "sm2", "sockets", "tcp", "udp", "rstream", "net"];
/// Providers for the fabrics that Mica's own btls do not serve, or serve worse.
const PREFERRED: [&str; 4] = ["cxi", "efa", "psm2", "opx"];

/// The most that is given to a provider at once. Many count bytes in 32 bits.
const LONGEST: usize = 1 << 30;
/// The same for a provider that [copies by polling](Traits::copies_by_polling).
const LONGEST_POLLED: usize = 64 << 20;

/// A list of offers, or of hints. Its first entry is the one that counts.
pub struct Offer {
    pub api: Api,
    pub info: *mut fi_info,
}

impl Drop for Offer {
    fn drop(&mut self) {
        // SAFETY: the list came from the library, and is `self`'s alone.
        unsafe { (self.api.fi_freeinfo)(self.info) };
    }
}

/// What the module needs to know of an offer.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// The core provider and those on top of it, as in `udp;ofi_rxd`.
    pub name: String,
    pub domain: String,
    pub inject_size: usize,
    /// The longest send or receive that it is given.
    pub max_message: usize,
    /// How many sends, and how many receives, it promises to take.
    pub send_queue: usize,
    pub receive_queue: usize,
    pub tag_bits: u32,
    /// Whether a receive may have two parts.
    pub can_scatter: bool,
    /// False for ofi_rxd. It corrupts itself when a message is claimed, or when a receive matches
    /// an old message while a long one from the same peer is arriving.
    pub can_match: bool,
    /// The module must count the packets under way by itself, and so cannot inject.
    /// Before 2.4, ofi_rxd drops a message for which it has no room, and reports success. The udp
    /// provider under it also overwrites its completions once their queue is full.
    pub needs_budget: bool,
    /// Flags for every send. Completion data, which nobody reads, makes tcp's header 32 bytes long.
    /// After its usual 24, the kernel copies a page-aligned message at half the speed on some CPUs.
    pub send_flags: u64,
    /// tcp stops reading from a peer at its 65th unmatched message, or at its first if the address
    /// vector lacks that peer.
    pub stops_reading: bool,
    /// Where it may not read a peer's memory, shm moves a long message only while both ranks poll,
    /// and does not tell them that it is under way. Pieces do.
    pub copies_by_polling: bool,
    /// Its endpoints' names are socket addresses.
    pub has_sockets: bool,
    /// Before 1.19, shm cannot peek, and may not let wildcards match what has arrived already.
    is_unfit: bool,
    is_loopback: bool,
}

impl Traits {
    pub fn has_device(&self) -> bool {
        !self.is_among(&WITHOUT_DEVICE)
    }

    /// Whether an endpoint is a TCP listener.
    pub fn listens(&self) -> bool {
        self.is_among(&["tcp", "net", "sockets"])
    }

    fn is_among(&self, names: &[impl AsRef<str>]) -> bool {
        let mut spellings = self.name.split(';').chain([self.name.as_str()]);
        spellings.any(|own| {
            names
                .iter()
                .any(|name| own.eq_ignore_ascii_case(name.as_ref()))
        })
    }

    fn is_allowed(&self, config: &Config) -> bool {
        let is_wanted =
            config.requested || !config.provider_include.is_empty() || self.is_among(&PREFERRED);
        is_wanted
            && !self.is_among(&config.provider_exclude)
            && (config.domain.is_empty() || config.domain == self.domain)
    }
}

impl Offer {
    /// The best offer that the parameters allow.
    pub fn choose(config: &Config, job: &JobInfo) -> Result<(Self, Traits)> {
        crate::environment::add_defaults();
        let api = Api::find(&Library::open(&config.library, "mtl_ofi_library")?)?;
        let mut names: Vec<_> = config
            .provider_include
            .iter()
            .map(|name| Some(name.as_str()))
            .collect();
        if names.is_empty() {
            names.push(None);
        }
        let (mut passed_over, mut has_unfit) = (Vec::new(), false);
        for name in names {
            let list = Self::ask(api, name, config, job)?;
            // SAFETY: the entries live as long as `list`.
            let entries = iter::successors(unsafe { list.info.as_ref() }, |info| unsafe {
                info.next.as_ref()
            });
            let (allowed, others): (Vec<_>, Vec<_>) = entries
                // SAFETY: as above.
                .map(|info| (info, unsafe { traits_of(&api, info) }))
                .partition(|(_, traits)| traits.is_allowed(config));
            passed_over.extend(
                others
                    .iter()
                    .map(|(_, it)| format!("{} on {}", it.name, it.domain)),
            );
            // A job on one host listens only on loopback, and one across hosts cannot use that.
            let best = allowed.into_iter().min_by_key(|(_, traits)| {
                let is_misplaced = !traits.has_device()
                    && traits.name != "shm"
                    && traits.is_loopback == job.spans_hosts();
                (
                    traits.is_unfit,
                    is_misplaced,
                    name.is_some_and(|name| !name.eq_ignore_ascii_case(&traits.name)),
                )
            });
            match best {
                Some((_, traits)) if traits.is_unfit => has_unfit = true,
                Some((info, traits)) => {
                    let mut offer = Self::copy_of(api, info)?;
                    if traits.needs_budget {
                        offer.shorten_receive_queue();
                    }
                    return Ok((offer, traits));
                }
                None => {}
            }
        }
        if has_unfit {
            return Err(Error::unavailable(
                "the shm provider matches wildcards wrongly or cannot probe before libfabric 1.19; \
                 set mtl_ofi_library to a newer one, or use btl sm",
            ));
        }
        passed_over.sort();
        passed_over.dedup();
        Err(no_provider(config, &passed_over))
    }

    /// The offers of tagged, reliable, ordered messages from unregistered memory.
    fn ask(api: Api, provider: Option<&str>, config: &Config, job: &JobInfo) -> Result<Self> {
        let provider = provider.map(|name| CString::new(name.to_ascii_lowercase()));
        let provider = provider.transpose().map_err(Error::invalid)?;
        let hints = Self::copy_of(api, ptr::null())?;
        let mut list = Self {
            api,
            info: ptr::null_mut(),
        };
        // SAFETY: fresh hints have all their parts. The name is taken back before they are freed.
        let code = unsafe {
            let info = &mut *hints.info;
            // Old versions of the shm provider do not claim FI_LOCAL_COMM.
            info.caps = FI_TAGGED
                | if job.spans_hosts() {
                    FI_LOCAL_COMM | FI_REMOTE_COMM
                } else {
                    0
                };
            info.mode = FI_CONTEXT | FI_CONTEXT2;
            (*info.ep_attr).kind = FI_EP_RDM;
            (*info.tx_attr).msg_order = FI_ORDER_SAS;
            (*info.rx_attr).msg_order = FI_ORDER_SAS;
            let domain = &mut *info.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.cq_data_size = size_of::<u32>();
            domain.av_type = av_kind(config);
            domain.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
            (*info.fabric_attr).prov_name = provider.as_deref().map_or(ptr::null(), CStr::as_ptr);
            let code = (api.fi_getinfo)(
                API_VERSION,
                ptr::null(),
                ptr::null(),
                0,
                info,
                &mut list.info,
            );
            (*info.fabric_attr).prov_name = ptr::null();
            code
        };
        if code != -FI_ENODATA {
            checked(&api, "fi_getinfo", code)?;
        }
        Ok(list)
    }

    /// udp's completion queue is as long as the send and receive queues together, and every posted
    /// datagram buffer can put two entries in it: its own and its acknowledgement's. With a quarter
    /// of the buffers, those and the [`Budget`](crate::budget::Budget) always fit.
    fn shorten_receive_queue(&mut self) {
        // SAFETY: the offer is this one's own copy, and has all its parts.
        unsafe { (*(*self.info).rx_attr).size /= 4 };
    }

    /// Null gives empty hints.
    fn copy_of(api: Api, info: *const fi_info) -> Result<Self> {
        // SAFETY: the callers pass null or an entry of a live list.
        let info = unsafe { (api.fi_dupinfo)(info) };
        match info.is_null() {
            true => Err(failure(&api, "fi_dupinfo", FI_ENOMEM)),
            false => Ok(Self { api, info }),
        }
    }
}

pub fn av_kind(config: &Config) -> u32 {
    if config.av == "table" {
        FI_AV_TABLE
    } else {
        FI_AV_MAP
    }
}

fn no_provider(config: &Config, passed_over: &[String]) -> Error {
    let named = match config.provider_include.join(",") {
        names if names.is_empty() => names,
        names => format!(" among {names} (mtl_ofi_provider_include)"),
    };
    let rest = match passed_over.join(", ") {
        offers if offers.is_empty() => "`fi_info -t FI_EP_RDM -c FI_TAGGED` lists them".to_owned(),
        offers if config.requested => {
            format!("mtl_ofi_provider_exclude or mtl_ofi_domain rules out {offers}")
        }
        offers => format!("only if ofi is asked for does it use {offers}"),
    };
    Error::unavailable(format_args!(
        "libfabric has no usable provider{named} for this job; {rest}"
    ))
}

/// # Safety
/// `info` must be an entry that `fi_getinfo` returned.
unsafe fn traits_of(api: &Api, info: &fi_info) -> Traits {
    // SAFETY: such an entry has all its parts, and an address of the length that it gives.
    unsafe {
        let name = text((*info.fabric_attr).prov_name);
        let is_rxd = name.ends_with(";ofi_rxd");
        let is_before = |major: u32, minor: u32| (api.fi_version)() < (major << 16 | minor);
        let (is_tcp, is_shm) = (name == "tcp" || name == "net", name == "shm");
        let longest = if is_shm { LONGEST_POLLED } else { LONGEST }.min(Vacant::largest());
        let is_socket = [FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6].contains(&info.addr_format);
        let address = (is_socket && !info.src_addr.is_null())
            .then(|| slice::from_raw_parts(info.src_addr, info.src_addrlen));
        Traits {
            domain: text((*info.domain_attr).name),
            inject_size: (*info.tx_attr).inject_size,
            max_message: (*info.ep_attr).max_msg_size.min(longest),
            send_queue: (*info.tx_attr).size,
            receive_queue: (*info.rx_attr).size,
            tag_bits: u64::BITS - (*info.ep_attr).mem_tag_format.leading_zeros(),
            can_scatter: (*info.rx_attr).iov_limit >= 2,
            can_match: !is_rxd,
            needs_budget: is_rxd && is_before(2, 4),
            send_flags: if name == "tcp" { FI_REMOTE_CQ_DATA } else { 0 },
            stops_reading: is_tcp,
            copies_by_polling: is_shm,
            has_sockets: is_socket,
            is_unfit: is_shm && is_before(1, 19),
            is_loopback: address
                .and_then(socket_address)
                .is_some_and(|it| it.ip().is_loopback()),
            name,
        }
    }
}

/// Reads a `struct sockaddr`.
pub fn socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    const AF_INET: u8 = 2;
    const AF_INET6: u8 = 10;
    let (&[family, _, high, low], rest) = bytes.split_first_chunk()?;
    let port = u16::from_be_bytes([high, low]);
    match family {
        AF_INET => Some((*rest.first_chunk::<4>()?, port).into()),
        AF_INET6 => Some((*rest.get(4..)?.first_chunk::<16>()?, port).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unasked_only_providers_that_match_in_hardware_are_allowed() {
        let allows = |requested, exclude: &[&str], name: &str| {
            let config = Config {
                provider_include: Vec::new(),
                provider_exclude: exclude.iter().map(|name| name.to_string()).collect(),
                domain: String::new(),
                av: String::new(),
                max_send_size: Size(0),
                peer_timeout: 0,
                library: String::new(),
                requested,
            };
            Traits {
                name: name.to_owned(),
                ..Traits::default()
            }
            .is_allowed(&config)
        };
        for name in [
            "tcp",
            "tcp;ofi_rxm",
            "udp;ofi_rxd",
            "shm",
            "verbs;ofi_rxm",
            "ucx",
        ] {
            assert!(
                !allows(false, &[], name) && allows(true, &[], name),
                "{name}"
            );
        }
        assert!(
            ["cxi", "efa", "psm2", "opx"]
                .iter()
                .all(|name| allows(false, &[], name))
        );
        assert!(!allows(true, &["OFI_RXM"], "tcp;ofi_rxm") && allows(true, &["ofi_rxm"], "tcp"));
    }
}
