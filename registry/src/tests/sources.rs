//! The order of the sources, and what a bad value is told.

use std::fs;
use std::os::fd::AsRawFd;

use mica_framework::Params;
use tempfile::TempDir;

use crate::{Parameter, Registry, Settings};

const KEY: &str = "btl_tcp_links";

/// A folder that serves as both the install and the user's home.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn home(&self) -> (&str, &str) {
        ("HOME", self.0.path().to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    }

    fn registry(&self, settings: &Settings) -> Registry {
        Registry::new(settings, Some(self.0.path())).unwrap()
    }
}

fn links(registry: &Registry) -> Parameter {
    (registry
        .parameters()
        .into_iter()
        .find(|one| one.name == KEY))
    .unwrap()
}

/// Gives the value `n` in the source of strength `n`, for each `n` from 2 to `strongest`.
fn with_sources_up_to(strongest: u32, site: &Site, through_launcher: bool) -> Registry {
    let (mut host, mut flags) = (Settings::default(), Settings::default());
    let mut variables = vec![site.home()];
    for n in 2..=strongest {
        let file = |name| site.write(name, &format!("# a comment\n{KEY} = {n}\n"));
        match n {
            2 => drop(file("etc/mca-params.toml")),
            3 => drop(file(".config/mica/mca-params.toml")),
            4 => host = host.file(file("host.toml")),
            5 if through_launcher => flags = flags.tune(file("tune.conf")),
            5 => host = host.tune(file("tune.conf")),
            6 => variables.push(("OMPI_MCA_btl_tcp_links", "6")),
            7 => variables.push(("MICA_MCA_btl_tcp_links", "7")),
            8 => host = host.set(KEY, 1).set(KEY, n),
            9 if through_launcher => flags = flags.command_line(KEY, "9"),
            9 => host = host.command_line(KEY, "9"),
            _ => drop(file("etc/mca-params-override.toml")),
        }
    }
    let handed_over = flags.rank_environment().unwrap();
    variables.extend(handed_over.iter().map(|(name, value)| (&**name, &**value)));
    site.registry(&host.environment(&variables))
}

#[test]
fn each_source_outranks_those_below_it_with_or_without_a_launcher() {
    let sources = [
        "default",
        "etc/mca-params.toml:2)",
        ".config/mica/mca-params.toml:2)",
        "host.toml:2)",
        "tune.conf:2)",
        "environment (OMPI_MCA_btl_tcp_links)",
        "environment (MICA_MCA_btl_tcp_links)",
        "the program's code",
        "command line (--mca)",
        "etc/mca-params-override.toml:2)",
    ];
    for (strongest, source) in (1..).zip(sources) {
        for through_launcher in [false, true] {
            let registry = with_sources_up_to(strongest, &Site::new(), through_launcher);
            let links = links(&registry);
            assert_eq!(links.text(), strongest.to_string());
            assert!(
                links.source.to_string().ends_with(source),
                "{}",
                links.source
            );
            assert_eq!(registry.warnings().len(), usize::from(strongest == 10));
        }
    }
}

#[test]
fn a_list_of_files_replaces_the_standard_ones() {
    let site = Site::new();
    site.write("etc/mca-params.toml", "btl_tcp_links = 2");
    site.write("mine.conf", "btl_tcp_links = 4\nBTL_TCP_LINKS = 5");
    for (files, value) in [("~/mine.conf", "5"), ("none", "1")] {
        let variables = [site.home(), ("OMPI_MCA_mca_param_files", files)];
        let registry = site.registry(&Settings::default().environment(&variables));
        assert_eq!(links(&registry).text(), value);
    }
}

#[test]
fn a_bad_value_names_key_value_source_and_what_is_allowed() {
    let settings = Settings::default().environment(&[("MICA_MCA_btl_tcp_links", "17")]);
    assert_eq!(
        Registry::new(&settings, None).err().unwrap().to_string(),
        "bad value \"17\" for btl_tcp_links, from environment (MICA_MCA_btl_tcp_links): \
         expected a whole number from 1 to 16"
    );
}

#[test]
fn a_key_may_come_twice_on_a_command_line_only_with_one_value() {
    let twice = |second| {
        let settings = Settings::default()
            .environment(&[])
            .command_line("btl", "tcp");
        Registry::new(&settings.command_line("BTL", second), None).err()
    };
    assert!(twice("tcp").is_none());
    assert!(twice("sm").unwrap().to_string().contains("given twice"));
}

#[test]
fn a_pipe_is_not_handed_to_ranks_that_would_find_it_empty() {
    let (pipe, _) = std::io::pipe().unwrap();
    let settings = Settings::default().tune(format!("/dev/fd/{}", pipe.as_raw_fd()));
    let error = settings.rank_environment().unwrap_err();
    assert!(error.to_string().contains("cannot be a pipe"), "{error}");
}

#[test]
fn a_host_declares_parameters_of_its_own() {
    #[derive(Params)]
    struct Config {
        /// Whether to give the core up.
        #[param(default = false)]
        yield_when_idle: bool,
    }
    let settings = Settings::default().environment(&[]);
    let registry = Registry::new(&settings.set("mpi_yield_when_idle", 1), None).unwrap();
    assert!(registry.values_of::<Config>("mpi").unwrap().yield_when_idle);
    assert_eq!(registry.warnings(), [""; 0]);
}
