//! Selection lists: `--mca btl tcp,pcie` and `--mca btl ^sm`.

use crate::manifest::is_name;
use crate::params::assignments::{Assignment, Assignments};
use crate::{Framework, Result, Source};

/// The mtl that matches in software, over the btls.
pub(crate) const SOFT: &str = "soft";

/// The components of one framework that a job may use.
#[derive(Debug, Clone)]
pub(crate) enum Filter {
    Everything,
    Only(List),
    AllBut(List),
}

/// The names in a selection list, and where it was given.
#[derive(Debug, Clone)]
pub(crate) struct List {
    pub names: Vec<String>,
    /// The setting as the user knows it, such as `btl = tcp,pcie`.
    pub setting: String,
    pub source: Source,
}

impl Filter {
    pub fn of(framework: Framework, assignments: &Assignments) -> Result<Self> {
        let filter = Self::parse(assignments.find(framework.name()))?.in_our_names(framework);
        if framework == Framework::BTL && Self::is_btl_void(assignments) {
            return Ok(Self::Everything);
        }
        if framework != Framework::MTL || assignments.outranks("mtl", "pml") {
            return Ok(filter);
        }
        Ok(filter.narrowed_by_pml(&Self::parse(assignments.find("pml"))?))
    }

    /// Replaces the components that only Open MPI has in an include list.
    fn in_our_names(self, framework: Framework) -> Self {
        let Self::Only(mut list) = self else {
            return self;
        };
        for (theirs, ours) in framework.0.foreign {
            let theirs = || theirs.split_whitespace();
            match ours {
                _ if !list.holds(theirs()) => {}
                [] => return Self::Everything,
                _ => {
                    list.names.retain(|name| theirs().all(|it| it != name));
                    list.names.extend(ours.iter().map(|&name| name.to_owned()));
                }
            }
        }
        Self::Only(list)
    }

    /// Whether the `btl` list is to be ignored, as it comes with a `pml` such as `ucx`. Under that,
    /// Open MPI's btls carry no messages, so scripts turn them off.
    pub fn is_btl_void(assignments: &Assignments) -> bool {
        let pml = Self::parse(assignments.find("pml")).unwrap_or(Self::Everything);
        let is_foreign = pml
            .asked()
            .is_some_and(|list| !list.holds(["ob1", "cm"].into_iter()));
        is_foreign && assignments.find("btl").is_some() && !assignments.outranks("btl", "pml")
    }

    /// Applies Open MPI's `pml` list to the mtls. It chooses between the btls (`ob1`) and an mtl
    /// (`cm`); one that allows both, or neither, leaves the choice open.
    fn narrowed_by_pml(self, pml: &Self) -> Self {
        let bars = |name| pml.bars([name].into_iter());
        let with_soft = |list: &List| List {
            names: vec![SOFT.to_owned()],
            ..list.clone()
        };
        match (bars("ob1"), bars("cm"), self) {
            (None, Some(list), _) => Self::Only(with_soft(list)),
            (Some(list), None, Self::Everything) => Self::AllBut(with_soft(list)),
            (Some(list), None, Self::AllBut(others)) => {
                let mut list = with_soft(list);
                list.names.extend(others.names);
                list.setting = format!("{} with {}", others.setting, list.setting);
                Self::AllBut(list)
            }
            (_, _, unchanged) => unchanged,
        }
    }

    pub fn parse(given: Option<&Assignment>) -> Result<Self> {
        let Some(given) = given else {
            return Ok(Self::Everything);
        };
        let text = given.text.to_ascii_lowercase();
        let excluded = text.strip_prefix('^');
        let names: Vec<String> = (excluded.unwrap_or(&text).split(','))
            .map(|name| name.trim().to_owned())
            .filter(|name| !name.is_empty())
            .collect();
        // An unknown name after `^` is silent, so a malformed one must not pass as merely unknown.
        if !names.iter().all(|name| is_name(name)) {
            return Err(given.refused(
                "component names between commas, with at most one ^, at the front, to exclude them",
            ));
        }
        let list = List {
            names,
            setting: format!("{} = {}", given.key, given.text),
            source: given.source.clone(),
        };
        Ok(match excluded {
            _ if list.names.is_empty() => Self::Everything,
            Some(_) => Self::AllBut(list),
            None => Self::Only(list),
        })
    }

    /// The list that rules out the component with these names, if one does.
    pub fn bars<'a>(&self, names: impl Iterator<Item = &'a str>) -> Option<&List> {
        match self {
            Self::Everything => None,
            Self::Only(list) => (!list.holds(names)).then_some(list),
            Self::AllBut(list) => list.holds(names).then_some(list),
        }
    }

    /// The include list, if this is one.
    pub fn asked(&self) -> Option<&List> {
        match self {
            Self::Only(list) => Some(list),
            _ => None,
        }
    }
}

impl List {
    pub fn holds<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> bool {
        names.any(|name| self.names.iter().any(|listed| listed == name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(text: &str) -> Result<Vec<&'static str>> {
        let filter = Filter::parse(Some(&Assignment {
            key: "btl".into(),
            text: text.into(),
            source: Source::Code,
        }))?;
        let admits = |name: &&str| filter.bars([*name].into_iter()).is_none();
        Ok(["sm", "pcie", "tcp"].into_iter().filter(admits).collect())
    }

    #[test]
    fn lists_include_or_exclude() {
        assert_eq!(admitted("").unwrap(), ["sm", "pcie", "tcp"]);
        assert_eq!(admitted("TCP , pcie,").unwrap(), ["pcie", "tcp"]);
        assert_eq!(admitted("^ tcp,openib").unwrap(), ["sm", "pcie"]);
    }

    #[test]
    fn a_malformed_list_is_an_error() {
        for text in [
            "tcp,^sm",
            "^tcp,^sm",
            "^tcp # slow",
            "^tcp;sm",
            "^tcp sm",
            "../x",
        ] {
            assert!(admitted(text).is_err(), "{text}");
        }
    }
}
