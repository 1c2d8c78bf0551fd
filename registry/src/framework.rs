//! The frameworks: each is a name and the rule by which its components are ranked.

use std::fmt;

use serde::{Deserialize, Deserializer, de};

/// One interface that components implement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Framework(pub(crate) &'static Descriptor);

/// All that the registry knows of a framework.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Descriptor {
    name: &'static str,
    pub rule: Rule,
    /// Components that only Open MPI has, between spaces, and those of ours that an include list
    /// gets in their place; none stands for all.
    pub foreign: &'static [(&'static str, &'static [&'static str])],
    /// The component that serves whatever the selection list says, as no other does its job.
    pub essential: Option<&'static str>,
}

impl Descriptor {
    const fn new(name: &'static str, rule: Rule) -> Self {
        Self {
            name,
            rule,
            foreign: &[],
            essential: None,
        }
    }
}

/// Which of a framework's components a job uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    /// By falling exclusivity, until every rank is reached. Equals share the traffic.
    Covering,
    /// The one of highest priority that reaches the job's hosts, and opens.
    BestInReach,
    /// Those that the selection list names, by falling priority.
    OnRequest,
    /// The one of highest priority that opens.
    Best,
    /// All that open. Each communicator or window then asks them, by falling priority.
    Each,
}

impl Framework {
    /// Collectives.
    pub const COLL: Self = Self(&Descriptor {
        foreign: &[
            ("basic inter libnbc self", &["tuned"]),
            (
                "accelerator acoll adapt cuda fca ftagree hcoll ml monitoring portals4 sync ucc xhc",
                &[],
            ),
        ],
        essential: Some("tuned"),
        ..Descriptor::new("coll", Rule::Each)
    });
    /// Matching transport layers.
    pub const MTL: Self = Self(&Descriptor::new("mtl", Rule::BestInReach));
    /// Wrappers around the chosen btls.
    pub const LAYER: Self = Self(&Descriptor::new("layer", Rule::OnRequest));
    /// Byte transfer layers.
    pub const BTL: Self = Self(&Descriptor {
        essential: Some("self"),
        ..Descriptor::new("btl", Rule::Covering)
    });
    /// Address vectors.
    pub const AV: Self = Self(&Descriptor::new("av", Rule::Best));
    /// Queues in shared or device memory.
    pub const FIFO: Self = Self(&Descriptor::new("fifo", Rule::Best));
    /// One-sided communication.
    pub const OSC: Self = Self(&Descriptor {
        foreign: &[("ucx portals4 ubcl monitoring", &[])],
        ..Descriptor::new("osc", Rule::Each)
    });
    /// GPUs and their like.
    pub const ACCELERATOR: Self = Self(&Descriptor {
        foreign: &[("rocm ze", &["null"])],
        essential: Some("null"),
        ..Descriptor::new("accelerator", Rule::Best)
    });
    /// Clients of the launcher that started the process.
    pub const LAUNCH: Self = Self(&Descriptor::new("launch", Rule::Best));

    /// Every framework, from the top of the stack down.
    pub const ALL: &[Self] = &[
        // One to a line.
        Self::COLL,
        Self::OSC,
        Self::MTL,
        Self::LAYER,
        Self::BTL,
        Self::AV,
        Self::FIFO,
        Self::ACCELERATOR,
        Self::LAUNCH,
    ];

    /// Every framework, as in [`ALL`](Self::ALL).
    pub fn all() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied()
    }

    /// The name in parameters and file names.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The framework of this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|one| one.0.name == name)
    }

    /// The word for the number that ranks this framework's components.
    pub fn rank_name(self) -> &'static str {
        match self.0.rule {
            Rule::Covering => "exclusivity",
            _ => "priority",
        }
    }
}

impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.name)
    }
}

impl<'de> Deserialize<'de> for Framework {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        Self::from_name(&name)
            .ok_or_else(|| de::Error::custom(format_args!("this Mica has no framework {name:?}")))
    }
}
