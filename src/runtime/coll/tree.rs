//! Barriers and small reductions among many members of one node.
//!
//! If each member read every other's contribution, a round would move a number of cache lines that
//! grows with the square of the members. Here each one combines its own contribution with those of
//! its few children, and everyone reads the root's result.
//!
//! The tree is only a short cut. A member that has timed out or died passes nothing on, so one that
//! has waited for long reads all contributions instead, and combines them in the same order.

use std::ops::Range;

use crate::memory::reduce_op::Combine;
use crate::transport::shm::coll_slot::{SlotRole, Value};

/// With no more members than this, reading everyone is faster than the tree's extra hops.
pub const FLAT_MAX: usize = 8;
const FAN_IN: usize = 4;

/// The slots of one round, by member index.
pub trait Slots {
    /// `None` until the member has published it.
    fn load(&mut self, member: usize, role: SlotRole) -> Option<Value>;
    fn publish(&mut self, role: SlotRole, value: &Value);
}

/// One member's part in one round.
pub struct Tree {
    me: usize,
    members: usize,
    how: Option<Combine>,
    /// This member's contribution, combined with those of the children before `waiting_for`.
    sum: Value,
    waiting_for: Range<usize>,
    has_published: bool,
}

impl Tree {
    pub fn new(me: usize, members: usize, how: Option<Combine>, own: Value) -> Self {
        Self {
            me,
            members,
            how,
            sum: own,
            waiting_for: children(me, members),
            has_published: false,
        }
    }

    /// Does what can be done now, and gives the result if it is there. Members that disagree on
    /// their arguments never get one this way.
    pub fn advance(&mut self, slots: &mut impl Slots) -> Option<Value> {
        while let Some(child) = self.waiting_for.clone().next() {
            let is_leaf = children(child, self.members).is_empty();
            let value = slots
                .load(child, if is_leaf { SlotRole::Contribution } else { SlotRole::Subtree })?;
            self.sum = self.combine(self.sum, &value)?;
            self.waiting_for.next();
        }
        self.publish(slots);
        if self.me == 0 { Some(self.sum) } else { slots.load(0, SlotRole::Subtree) }
    }

    /// The same result from the contributions alone, once all members have arrived and agree.
    pub fn finish_without_help(&mut self, slots: &mut impl Slots) -> Option<Value> {
        self.sum = self.subtree(self.me, slots)?;
        self.publish(slots);
        self.subtree(0, slots)
    }

    fn publish(&mut self, slots: &mut impl Slots) {
        if !std::mem::replace(&mut self.has_published, true)
            && !children(self.me, self.members).is_empty()
        {
            slots.publish(SlotRole::Subtree, &self.sum);
        }
    }

    fn subtree(&self, member: usize, slots: &mut impl Slots) -> Option<Value> {
        let own = slots.load(member, SlotRole::Contribution)?;
        children(member, self.members)
            .try_fold(own, |sum, child| self.combine(sum, &self.subtree(child, slots)?))
    }

    fn combine(&self, mut left: Value, right: &Value) -> Option<Value> {
        (left.signature == right.signature).then_some(())?;
        if let Some(how) = self.how {
            how.fold(left.bytes_mut(), right.bytes());
        }
        Some(left)
    }
}

fn children(member: usize, members: usize) -> Range<usize> {
    let first = FAN_IN * member + 1;
    first.min(members)..(first + FAN_IN).min(members)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;
    use crate::memory::reduce_op::{Datatype, Operation};

    const SUM: Combine =
        Combine { operation: Operation::Sum, datatype: Datatype::F64, scale: None };

    type Line = (usize, bool);

    /// A slot is one cache line. What a member publishes shows to the others one hop later.
    struct Counted<'a> {
        me: usize,
        visible: &'a HashMap<Line, Value>,
        published: &'a mut HashMap<Line, Value>,
        lines_read: &'a mut HashSet<Line>,
    }

    impl Slots for Counted<'_> {
        fn load(&mut self, member: usize, role: SlotRole) -> Option<Value> {
            let line = (member, matches!(role, SlotRole::Subtree));
            self.lines_read.insert(line);
            self.visible.get(&line).copied()
        }

        fn publish(&mut self, _: SlotRole, value: &Value) {
            self.published.insert((self.me, true), *value);
        }
    }

    /// Gives the hops until all have the result, and the most lines that one member has read.
    fn run_round(members: usize) -> (usize, usize) {
        let own = |member: usize| Value::new(7, &(0.1 * member as f64).to_ne_bytes());
        let mut trees: Vec<_> =
            (0..members).map(|me| Tree::new(me, members, Some(SUM), own(me))).collect();
        let mut published: HashMap<_, _> = (0..members).map(|me| ((me, false), own(me))).collect();
        let mut lines_read = vec![HashSet::new(); members];
        for hops in 1.. {
            let visible = published.clone();
            let results = trees.iter_mut().zip(&mut lines_read).enumerate().map(
                |(me, (tree, lines_read))| {
                    tree.advance(&mut Counted {
                        me,
                        visible: &visible,
                        published: &mut published,
                        lines_read,
                    })
                },
            );
            let results: Vec<_> = results.collect();
            if results.iter().all(Option::is_some) {
                let lines = lines_read.iter().map(HashSet::len).max().unwrap();
                let mut slots = Counted {
                    me: 5,
                    visible: &visible,
                    published: &mut published,
                    lines_read: &mut lines_read[5],
                };
                let unaided = Tree::new(5, members, Some(SUM), own(5))
                    .finish_without_help(&mut slots)
                    .unwrap();
                assert!(results.iter().all(|result| result.unwrap().bytes() == unaided.bytes()));
                let total = f64::from_ne_bytes(unaided.bytes().try_into().unwrap());
                assert!((total - 0.05 * (members * (members - 1)) as f64).abs() < 1e-6);
                return (hops, lines);
            }
        }
        unreachable!("the range has no end")
    }

    #[test]
    fn the_cost_grows_with_the_logarithm_of_the_members() {
        let costs = [16, 64, 256, 1024].map(run_round);
        assert_eq!(costs.map(|(hops, _)| hops), [3, 4, 5, 6]);
        assert!(costs.iter().all(|(_, lines)| *lines <= FAN_IN + 1), "{costs:?}");
    }
}
