//! Which components a job gets, and what it is told about the others.

use std::sync::Arc;

use mica_framework::JobInfo;

use super::components::Shape;
use crate::{Framework, Registry, Result, Settings, Standing, Verdict};

struct Opened {
    standings: Vec<Standing>,
    warnings: Vec<String>,
}

/// Opens rank 0 of `size` ranks on `hosts` hosts, under `key=value` flags between spaces.
fn open(flags: &str, size: u32, hosts: u32) -> Result<Opened> {
    let mut settings = Settings::default().environment(&[]);
    for (key, value) in flags.split(' ').filter_map(|flag| flag.split_once('=')) {
        settings = settings.command_line(key, value);
    }
    let job = Arc::new(Shape(JobInfo {
        hosts,
        local_size: size / hosts,
        ..JobInfo::on_one_host(0, size)
    }));
    let registry = Registry::new(&settings, None)?;
    registry.open_mtl(job.clone())?;
    let host = registry.host(job);
    let mut standings = registry.standings(Framework::MTL, &host)?;
    standings.extend(registry.standings(Framework::BTL, &host)?);
    Ok(Opened {
        standings,
        warnings: registry.warnings(),
    })
}

impl Opened {
    fn chosen(&self) -> String {
        let chosen =
            (self.standings.iter()).filter(|one| matches!(one.verdict, Verdict::Chosen(_)));
        chosen.map(|one| &*one.name).collect::<Vec<_>>().join(" ")
    }

    fn verdict(&self, name: &str) -> String {
        let standing = self.standings.iter().find(|one| one.name == name);
        standing.unwrap().verdict.to_string()
    }
}

fn refusal(flags: &str) -> String {
    open(flags, 2, 1).err().unwrap().to_string()
}

#[test]
fn a_job_gets_only_what_its_shape_and_lists_call_for() {
    for (flags, size, hosts, chosen) in [
        ("", 1, 1, "soft self"),
        ("", 4, 1, "soft self sm"),
        ("", 4, 2, "ofi"),
        ("mtl=soft", 4, 2, "soft self sm pcie tcp"),
        ("mtl_ofi_ending=unavailable", 2, 2, "soft self pcie tcp"),
        ("btl=tcp", 4, 2, "soft self tcp"),
        ("btl=tcp,pcie", 4, 1, "soft self pcie"),
        ("btl=VADER,self", 4, 1, "soft self sm"),
        ("btl=^vader,openib,self", 4, 1, "soft self pcie"),
        ("btl=self", 4, 1, "soft self"),
        ("btl=tcp,rxd btl_rxd_exclusivity=61", 4, 1, "soft self rxd"),
        (
            "btl=tcp,rxd btl_rxd_exclusivity=60",
            4,
            1,
            "soft self rxd tcp",
        ),
        ("mtl=ofi", 4, 1, "ofi"),
        ("pml=ob1 mtl=ofi btl=^pcie", 2, 2, "soft self tcp"),
        ("pml=cm", 4, 1, "ofi"),
        ("pml=^ob1 mtl=^psm2", 4, 1, "ofi"),
        (
            "pml=^ucx coll=^hcoll btl_openib_allow_ib=1 plm_rsh_agent=ssh",
            4,
            1,
            "soft self sm",
        ),
    ] {
        let opened = open(flags, size, hosts).unwrap();
        assert_eq!(opened.chosen(), chosen, "{flags}");
        assert_eq!(opened.warnings, [""; 0], "{flags}");
    }
}

#[test]
fn each_loser_has_a_reason() {
    let opened = open("btl=^sm btl_pcie_ending=unavailable", 2, 1).unwrap();
    for (name, verdict) in [
        ("ofi", "not asked for, and the job is on one host"),
        ("sm", "ruled out by btl = ^sm, from command line (--mca)"),
        ("pcie", "cannot run here: no device"),
        (
            "rxd",
            "not needed: tcp has a higher exclusivity and reaches every rank",
        ),
    ] {
        assert_eq!(opened.verdict(name), verdict);
    }
}

#[test]
fn values_reach_the_component_under_its_alias_too() {
    let opened = open("btl=sm btl_vader_links=0x10", 2, 1).unwrap();
    assert_eq!(opened.verdict("sm"), "chosen: links 16, requested true");
    assert_eq!(opened.verdict("soft"), "chosen: links 1, requested false");
}

#[test]
fn what_was_asked_for_never_falls_back_silently() {
    for (flags, cause) in [
        (
            "mtl=ofi mtl_ofi_ending=unavailable",
            "ofi: cannot run here: no device",
        ),
        (
            "pml=cm mtl_ofi_ending=unavailable",
            "ofi: cannot run here: no device",
        ),
        (
            "btl=pcie btl_pcie_ending=unavailable",
            "pcie: cannot run here: no device",
        ),
        ("btl=pcie,tcp btl_pcie_ending=failed", "btl pcie: it broke"),
        ("btl_sm_ending=invalid", "btl sm: both lists are set"),
        ("btl=tpc,sm", "did you mean tcp?"),
        ("btl=openib,self", "Open MPI's openib, use --mca btl verbs"),
        ("mtl=psm2", "use --mca mtl ofi"),
        ("btl=acme", "libmca_btl_acme.so was sought in"),
    ] {
        assert!(refusal(flags).contains(cause), "{}", refusal(flags));
    }
}

#[test]
fn a_job_that_can_go_on_draws_one_warning() {
    for (flags, warning) in [
        (
            "btl=pcie,tcp btl_pcie_ending=unavailable",
            "without btl pcie, which cannot run here",
        ),
        (
            "btl_sm_ending=failed",
            "without btl sm, which failed: it broke",
        ),
        (
            "btl=tcp btl_tcp_ending=warning",
            "btl tcp: eth9 matches nothing",
        ),
        ("pml=ucx", "pml ucx, from command line (--mca), is absent"),
        ("btl_tcp_lnks=2", "the nearest name is btl_tcp_links"),
    ] {
        let warnings = open(flags, 2, 1).unwrap().warnings;
        assert!(
            warnings.len() == 1 && warnings[0].contains(warning),
            "{warnings:?}"
        );
    }
}

#[test]
fn the_btls_that_a_script_turns_off_for_ucx_stay_on() {
    let opened = open("pml=ucx btl=self", 4, 1).unwrap();
    assert_eq!(opened.chosen(), "soft self sm");
    assert!(opened.warnings[0].contains("the btl setting that goes with it is ignored"));
}
