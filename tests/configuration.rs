//! Parameters, selection and plugin files, as a job meets them.

use std::fs;
use std::path::PathBuf;

use crate::support::{Outcome, Run, job, mica};

const USER_FILE: &str = ".config/mica/mca-params.toml";
const USER_PLUGINS: &str = ".local/share/mica/plugins";

/// Runs the job, and returns what it did. Its standard output is the plugins that rank 0 mapped.
#[track_caller]
fn loaded(job: Run) -> Outcome {
    job.c("loaded").succeeds()
}

fn standard_plugin(name: &str) -> Vec<u8> {
    let folder = mica()
        .args(["info", "--path", "pkglibdir"])
        .succeeds()
        .stdout;
    fs::read(PathBuf::from(folder.trim_end()).join(name)).unwrap()
}

#[test]
fn a_rank_maps_only_the_plugins_that_its_job_needs() {
    assert_eq!(loaded(job(1)).stdout, "");
    assert_eq!(loaded(job(2)).stdout, "libmca_btl_sm.so\n");
    assert_eq!(
        loaded(job(2).mca("btl", "tcp")).stdout,
        "libmca_btl_tcp.so\n"
    );
}

#[test]
fn flags_keep_their_places_among_the_sources_in_the_ranks() {
    let all_below_the_flag = || {
        job(2)
            .file(
                USER_FILE,
                "btl_tcp_links = 2\nbtl_base_verbose = -1\n[av_table]\ncapacity = 100",
            )
            .file(
                "job.conf",
                "--mca btl_tcp_links 3\nbtl = tcp\n-x TUNED=yes\n",
            )
            .args(["--tune", "job.conf", "--wdir", "/"])
            .mca("mpi_show_mca_params", "file,enviro")
    };
    loaded(all_below_the_flag())
        .complains("btl_tcp_links = 3 (file (")
        .complains("av_table_capacity = 128 (file (")
        .prints("libmca_btl_tcp.so");
    let with_variable = || all_below_the_flag().env("OMPI_MCA_btl_tcp_links", "4");
    loaded(with_variable()).complains("btl_tcp_links = 4 (environment (OMPI_MCA_btl_tcp_links))");
    let flagged = with_variable()
        .env("MICA_MCA_btl_tcp_links", "5")
        .mca("btl_tcp_links", "6");
    loaded(flagged).complains("btl_tcp_links = 6 (command line (--mca))");
    all_below_the_flag()
        .args(["printenv", "TUNED"])
        .succeeds()
        .prints("yes");
}

#[test]
fn a_bad_value_stops_the_job_with_one_message() {
    let outcome = job(4)
        .file(USER_FILE, "\n[btl_tcp]\nlinks = \"many\"")
        .c("loaded")
        .fails();
    outcome
        .complains("bad value \"many\" for btl_tcp_links")
        .complains("mca-params.toml:3")
        .complains("expected a whole number from 1");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[test]
fn an_unknown_key_draws_one_warning_for_the_job() {
    let outcome = loaded(job(4).mca("btl_tcp_lniks", "2"));
    outcome
        .complains("btl_tcp_lniks")
        .complains("the nearest name is btl_tcp_links");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[test]
fn old_open_mpi_command_lines_run_in_silence() {
    for line in [
        "--mca pml ob1 --mca btl self,vader --mca btl_vader_single_copy_mechanism none",
        "-mca btl ^openib,uct,ofi,smcuda -mca mtl ^psm2 -mca pml ^ucx -mca btl_openib_allow_ib 1",
        "--mca coll ^hcoll --mca coll_hcoll_enable 0 --mca coll_tuned_use_dynamic_rules 1 \
         --mca osc pt2pt --mca io romio321 --mca smsc ^cma --mca mpi_yield_when_idle 1",
        "--mca orte_base_help_aggregate 0 --mca plm_rsh_agent ssh --mca oob_tcp_if_include lo \
         --mca opal_warn_on_missing_libcuda 0 --mca opal_cuda_support 0 --mca mpi_warn_on_fork 0 \
         --mca btl_base_warn_component_unused 0 --mca rmaps_base_oversubscribe 1",
        "--mca btl_sm_backing_directory /tmp --mca btl_vader_segment_size 16777216 \
         --mca btl_vader_eager_limit 4096 --mca btl_sm_max_send_size 32768 \
         --mca btl_sm_free_list_num 8 --mca btl_sm_free_list_max 512",
        "--mca btl tcp,self --mca btl_tcp_if_include lo --mca btl_tcp_eager_limit 32k \
         --mca btl_tcp_port_min_v4 20000 --mca btl_tcp_port_range_v4 9000 --mca btl_tcp_sndbuf 0 \
         --mca btl_tcp_max_send_size 131072 --mca btl_tcp_free_list_max -1",
    ] {
        let outcome = loaded(job(2).args(line.split_whitespace()));
        assert_eq!(outcome.stderr, "", "{outcome}");
    }
    loaded(job(2).mca("pml", "ucx"))
        .complains("pml ucx")
        .complains("is absent");
    job(2)
        .mca("btl", "openib,self")
        .c("loaded")
        .fails()
        .complains("no btl named \"openib\"")
        .complains("use --mca btl verbs");
}

#[test]
fn a_peer_without_a_route_is_an_error_that_says_what_was_tried() {
    let outcome = job(2).mca("btl", "self").c("loaded").fails();
    outcome
        .complains("tcp")
        .complains("ruled out by btl = self");
}

#[test]
fn verbosity_names_the_chosen_components_without_colour() {
    let verbose = |level| {
        loaded(
            job(2)
                .mca("btl_base_verbose", level)
                .mca("mtl_base_verbose", level),
        )
    };
    assert_eq!(verbose("9").stderr, "");
    let outcome = verbose("10");
    outcome
        .complains("mica[0]: btl sm: chosen")
        .complains("mica[1]: mtl soft: chosen");
    assert!(
        !outcome.stderr.contains(['\x1b']) && !outcome.stderr.contains("tcp"),
        "{outcome}"
    );
    verbose("warn").complains("btl tcp: not needed");
}

#[test]
fn a_broken_file_stops_only_the_jobs_that_ask_for_it() {
    let good = standard_plugin("libmca_btl_tcp.so");
    let patched = |offset: usize, byte| {
        let mut bytes = good.clone();
        bytes[offset] = byte;
        bytes
    };
    let abi = good
        .windows(9)
        .position(|bytes| bytes == b"\nabi = 2\n")
        .unwrap();
    // Each ELF section header has 64 bytes, with the offset at 24 and the size right after it.
    let word = |at: usize| u64::from_le_bytes(good[at..at + 8].try_into().unwrap()) as usize;
    let manifest_size = (word(40) + 32..good.len())
        .step_by(64)
        .find(|&size| (word(size - 8)..word(size - 8) + word(size)).contains(&abi))
        .unwrap();
    let system_library = fs::read_to_string("/proc/self/maps").unwrap();
    let system_library = system_library
        .split_whitespace()
        .find(|word| word.contains("/libgcc_s"));
    let broken = [
        ("junk", b"not a library".to_vec(), "no ELF header"),
        ("empty", Vec::new(), "no ELF header"),
        ("stub", good[..20].to_vec(), "truncated"),
        ("half", good[..good.len() / 2].to_vec(), "truncated"),
        ("foreign", patched(18, 0xf3), "another kind of machine"),
        ("future", patched(abi + 7, b'9'), "built for plugin ABI 9"),
        ("wordy", patched(manifest_size + 2, 0x10), "limit of 1 MiB"),
        (
            "other",
            fs::read(system_library.unwrap()).unwrap(),
            "not a Mica plugin",
        ),
        (
            "renamed",
            good.clone(),
            "its name must be libmca_btl_tcp.so",
        ),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes, _) in &broken {
        fs::write(folder.path().join(format!("libmca_btl_{name}.so")), bytes).unwrap();
    }
    let among_them = || job(2).mca("mca_base_component_path", folder.path());

    let outcome = loaded(among_them());
    assert_eq!(outcome.stderr.lines().count(), broken.len(), "{outcome}");
    assert_eq!(loaded(among_them().mca("btl", "sm")).stderr, "");
    assert_eq!(
        loaded(among_them().mca("mca_base_component_show_load_errors", "0")).stderr,
        ""
    );
    for (name, _, cause) in broken {
        let outcome = among_them()
            .mca("btl", format!("sm,{name}"))
            .c("loaded")
            .fails();
        outcome
            .complains(&format!("libmca_btl_{name}.so"))
            .complains(cause);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    }
}

#[test]
fn no_damage_to_a_plugins_headers_crashes_the_reader() {
    let good = standard_plugin("libmca_btl_sm.so");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &good).unwrap();
    let section_table = u64::from_le_bytes(good[40..48].try_into().unwrap()) as usize;
    let mut refusals = 0;
    for offset in (0..700).chain(section_table..good.len()) {
        let put =
            |byte| std::os::unix::fs::FileExt::write_at(file.as_file(), &[byte], offset as u64);
        put(!good[offset]).unwrap();
        refusals += usize::from(mica_registry::Manifest::of_plugin(file.path()).is_err());
        put(good[offset]).unwrap();
    }
    assert!(refusals > 50, "only {refusals} were refused");
}

#[test]
fn the_search_goes_through_the_path_then_the_users_folder_then_the_install() {
    let (name, plugin) = ("libmca_btl_sm.so", standard_plugin("libmca_btl_sm.so"));
    let location = |info: Run| {
        let report: serde_json::Value = serde_json::from_str(&info.succeeds().stdout).unwrap();
        let mut components = report["components"].as_array().unwrap().iter();
        components
            .find(|one| one["framework"] == "btl" && one["name"] == "sm")
            .unwrap()["location"]
            .to_string()
    };
    let info = || mica().args(["info", "--json"]);
    let with_users = || info().file(&format!("{USER_PLUGINS}/{name}"), &plugin);
    let with_path = with_users().file(&format!("mine/{name}"), &plugin);
    assert!(location(info()).contains("/lib/mica/"));
    assert!(location(with_users()).contains(USER_PLUGINS));
    assert!(location(with_path.mca("mca_component_path", "/nowhere:~/mine")).contains("/mine/"));
}

#[test]
fn every_example_in_the_shipped_file_is_valid() {
    let shipped = include_str!("../etc/mca-params.toml");
    let is_example = |line: &&str| line.starts_with('#') && !line.starts_with("# ") && *line != "#";
    let examples: Vec<_> = shipped
        .lines()
        .filter(is_example)
        .map(|line| &line[1..])
        .collect();
    let text = examples.join("\n").replace("btl_base_verbose = 10", "");
    let outcome = mica().file(USER_FILE, text).arg("info").succeeds();
    assert_eq!(
        outcome.stdout.matches("  file (").count(),
        examples.len() - 2,
        "{outcome}"
    );
    assert_eq!(outcome.stderr, "");
}

#[test]
fn a_parameter_is_obeyed_however_a_file_spells_it() {
    for line in [
        "OMPI_MCA_btl=tcp",
        "export MICA_MCA_btl='tcp'",
        "-x OMPI_MCA_btl=tcp",
        "--mca OMPI_MCA_btl tcp",
        "btl = \"tcp\" # not sm",
        "btl = tcp # not sm",
    ] {
        let text = format!("pml = ob1\n{line}\n");
        let tuned = |run: Run| run.file("job.conf", &text).args(["--tune", "job.conf"]);
        let outcome = loaded(tuned(job(2)));
        assert_eq!(outcome.stdout, "libmca_btl_tcp.so\n", "{outcome}");
        assert_eq!(outcome.stderr, "");
        let shown = tuned(mica().args(["info", "--parsable"])).succeeds();
        shown.prints("btl:value:tcp");
    }
}

#[test]
fn no_line_of_a_standard_file_is_dropped_in_silence() {
    let listed = job(1).file("site.conf", "-x FROM=site");
    let listed = listed.mca("mca_base_param_files", "site.conf");
    listed.args(["printenv", "FROM"]).succeeds().prints("site");
    let late = job(1).file(USER_FILE, "mca_base_param_files = 'other.conf'");
    loaded(late).complains("mca_base_param_files, from file");
}
