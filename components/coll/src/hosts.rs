//! How a communicator's processes are spread over hosts.

use std::collections::BTreeMap;

use mica_datatype::Rank;

use crate::call::starts_of;

pub enum Placement {
    OneHost,
    /// Every process has a host to itself.
    OneEach,
    Grouped(Hosts),
}

/// The hosts, numbered in the order of their lowest ranks.
pub struct Hosts {
    /// All ranks, host by host, each host's in rising order.
    ranks: Vec<Rank>,
    /// Where each host's ranks start in `ranks`, and where the last one's end.
    pub starts: Vec<usize>,
    /// The host's number, by the launcher's number for it.
    numbers: BTreeMap<u32, usize>,
    /// Whether going host by host keeps the order of the ranks.
    pub keep_order: bool,
}

impl Placement {
    /// `nodes` has the launcher's number for the host of each rank.
    pub fn new(nodes: impl Iterator<Item = u32>) -> Self {
        let mut numbers = BTreeMap::new();
        let mut members: Vec<Vec<Rank>> = Vec::new();
        for (rank, node) in (0..).zip(nodes) {
            let host = *numbers.entry(node).or_insert(members.len());
            members.resize_with(numbers.len(), Vec::new);
            members[host].push(rank);
        }
        if members.len() == 1 {
            return Self::OneHost;
        }
        if members.iter().all(|ranks| ranks.len() == 1) {
            return Self::OneEach;
        }
        let ranks = members.concat();
        Self::Grouped(Hosts {
            keep_order: ranks.is_sorted(),
            ranks,
            starts: starts_of(members.iter().map(Vec::len)),
            numbers,
        })
    }
}

impl Hosts {
    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    #[inline]
    pub fn ranks_on(&self, host: usize) -> &[Rank] {
        &self.ranks[self.starts[host]..self.starts[host + 1]]
    }

    /// All ranks, host by host.
    pub fn order(&self) -> impl Iterator<Item = usize> {
        self.ranks.iter().map(|&rank| rank as usize)
    }

    /// The host of `rank`, which runs on `node`, and its place among the ranks there.
    pub fn locate(&self, node: u32, rank: Rank) -> (usize, usize) {
        let host = self.numbers[&node];
        (
            host,
            self.ranks_on(host).partition_point(|&other| other < rank),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_numbered_by_their_lowest_rank() {
        let place = |nodes: &[u32]| Placement::new(nodes.iter().copied());
        assert!(matches!(place(&[4, 4, 4]), Placement::OneHost));
        assert!(matches!(place(&[2, 0, 1]), Placement::OneEach));
        let Placement::Grouped(hosts) = place(&[7, 3, 7, 3, 9]) else {
            panic!("two hosts have several ranks");
        };
        assert_eq!(hosts.ranks, [0, 2, 1, 3, 4]);
        assert_eq!(hosts.starts, [0, 2, 4, 5]);
        assert!(!hosts.keep_order);
    }
}
