//! Gives each node a block of pod addresses that no other node has.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::Ipv4Net;
use kelpie_api::node::Node;
use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Change, Controller, Event, Now, Object, Plan, Ref, View, Wake, Write};
use kelpie_proto::identity::FLEET_LABEL;
use serde_json::json;

const BLOCK_PREFIX: u8 = 24;
/// A range wider than this is used only in part, which bounds the table.
const WIDEST_PREFIX: u8 = 8;

/// There is one key, so no plan is made while another's blocks are on their way to the view.
pub struct Ranges {
    range: Ipv4Net,
    /// For each block, how many nodes' ranges overlap it. People may set ranges of any size by hand.
    holders: Vec<u32>,
    /// The search goes on from the last block given, so that a freed one rests while its routes disappear.
    next: usize,
    /// Nodes without a range, and whether they have been told that none is left.
    waiting: BTreeMap<Name, bool>,
}

impl Ranges {
    pub fn new(range: Ipv4Net) -> Self {
        let blocks = 1 << (BLOCK_PREFIX - range.prefix_len().clamp(WIDEST_PREFIX, BLOCK_PREFIX));
        Self { range: range.trunc(), holders: vec![0; blocks], next: 0, waiting: BTreeMap::new() }
    }

    fn block(&self, index: usize) -> Ipv4Net {
        let start = self.range.network().to_bits() + ((index as u32) << (32 - BLOCK_PREFIX));
        Ipv4Net::new_assert(start.into(), self.range.prefix_len().max(BLOCK_PREFIX))
    }

    fn blocks_of(&self, node: &Arc<Object>) -> Option<RangeInclusive<usize>> {
        let held: Ipv4Net = node.cast::<Node>()?.spec.pod_cidr.parse().ok()?;
        let index = |address: Ipv4Addr| {
            let offset = address.to_bits().checked_sub(self.range.network().to_bits())?;
            Some((offset >> (32 - BLOCK_PREFIX)) as usize)
        };
        Some(index(held.network()).unwrap_or(0)..=index(held.broadcast())?.min(self.holders.len() - 1))
    }
}

impl Controller for Ranges {
    type Key = ();
    const NAME: &'static str = "node-ipam-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<()>) {
        if !change.is(&kinds::NODE) {
            return;
        }
        let [old, new] = [change.before(), change.after()].map(|node| self.blocks_of(node?));
        old.into_iter().flatten().for_each(|block| self.holders[block] -= 1);
        new.into_iter().flatten().for_each(|block| self.holders[block] += 1);
        let name = &change.object().meta.name;
        // A fleet's pods have no use for a block, and one fleet could take all those that real nodes need.
        let lacks = |node: Ref<Node>| node.spec.pod_cidr.is_empty() && node.meta.labels.get(FLEET_LABEL).is_none();
        if change.after().and_then(|node| node.cast::<Node>()).is_some_and(lacks) {
            self.waiting.entry(name.clone()).or_default();
        } else {
            self.waiting.remove(name);
        }
        if !self.waiting.is_empty() && !matches!(change, Change::Updated { .. }) {
            wake.key(());
        }
    }

    fn plan(&mut self, (): &(), view: &View, _: Now) -> Plan {
        let search = (self.next..self.holders.len()).chain(0..self.next);
        let free: Vec<usize> = search.filter(|block| self.holders[*block] == 0).take(self.waiting.len()).collect();
        self.next = free.last().map_or(self.next, |last| last + 1);
        let mut free = free.into_iter().map(|block| self.block(block)).collect::<Vec<_>>().into_iter();
        let mut plan = Plan::default();
        for (name, told) in &mut self.waiting {
            let block = free.next();
            if block.is_none() && *told {
                continue;
            }
            let Some(node) = view.object(&kinds::NODE, &Key::cluster(name.clone())) else { continue };
            if let Some(block) = block {
                plan.write(Write::patch(node, json!({"spec": {"podCIDR": block, "podCIDRs": [block]}})));
            } else {
                let message = format!("No block of the pod range {} is free for node {name}", self.range);
                plan.events.push(Event::warning(node, "CIDRNotAvailable", message));
                *told = true;
            }
        }
        plan
    }
}
