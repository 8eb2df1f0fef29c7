//! Groups and their collectives.
//!
//! Every collective is made of *rounds*. In a round each member contributes some bytes, and all get
//! the same combination of them. The members on a node read each other's contributions in shared
//! memory. Between nodes, each node's *leader*, its first member, exchanges partial results in a
//! logarithmic number of steps.
//!
//! | File | Job |
//! |---|---|
//! | `collectives`, `large` | The program's calls, as rounds |
//! | `groups`, `commit_order` | Defining and committing groups |
//! | `guard`, `table` | One thread's use of a group: starting a round and waiting for it |
//! | `context` | The state of a round, as steps that never wait |
//! | `tree`, `inter_node` | Those steps on a large node, and between nodes |
//! | `recovery`, `partials` | Finishing or failing a round after a member has gone |

mod accumulator;
mod collectives;
mod commit_order;
mod context;
mod groups;
mod guard;
mod inter_node;
mod large;
mod partials;
mod recovery;
mod round;
mod signature;
mod table;
mod topology;
mod tree;

pub(super) use accumulator::CollOp;
pub(super) use collectives::Collectives;
pub(super) use context::Call;
pub(super) use groups::{GROUP_ALL, Groups};
pub(super) use guard::CollGuard;
pub(super) use signature::{Collective, Signature};
pub(super) use table::ContextTable;
pub(super) use topology::CollKind;
