//! BDS traversal: the path of each leaf in turn, from a small state and a few leaves a step.
//!
//! A left node of the next path is one hash away from nodes of earlier paths. A right node lies
//! ahead, so a treehash instance for its level builds it beforehand, a leaf at a time.
//!
//! Half of a level's right nodes are the right child of a right node, which the level above has
//! just built. The balanced form keeps that node's right edge, and copies them from it.

use alloc::vec;
use alloc::vec::Vec;

use super::generator::{Generator, Once};
use super::params::{Params, Traversal};
use super::{N, Value};
use crate::error::ParseError;
use crate::reader::Reader;

/// The hash functions of a tree. `index` counts from the left of a level.
pub(super) trait Tree {
    fn leaf(&self, index: u32, once: &Once) -> Value;
    fn node(&self, height: usize, index: u32, left: &Value, right: &Value) -> Value;
}

/// A signer's place in its tree. It holds no seed of a leaf before `next`.
pub(super) struct Bds {
    pub(super) params: Params,
    pub(super) next: u32,
    generator: Generator,
    /// The path of leaf `next`.
    path: Vec<Value>,
    /// By height: a right node that has left the path, until its parent is needed.
    kept: Vec<Value>,
    /// By height: a left node that awaits its sibling. The instances share these, because one
    /// only runs below the lowest tail of every other.
    tails: Vec<Value>,
    /// The right nodes of the top levels, but for each level's first.
    retained: Vec<Value>,
    instances: Vec<Treehash>,
}

/// Builds the right node that the path will next need at one height.
struct Treehash {
    height: usize,
    /// The node's leaves that are still to compute.
    missing: u32,
    /// At the first missing leaf.
    generator: Generator,
    /// `3 * 2^height` leaves after the signer: where a node that is started now begins.
    ahead: Generator,
    /// The node and, if balanced, its right child, that one's right child, and so on.
    edge: Vec<Value>,
}

impl Bds {
    /// Computes the whole tree, and returns the state at its first leaf, and the root.
    pub(super) fn generate<E>(
        params: Params,
        mut generator: Generator,
        tree: &impl Tree,
        mut progress: impl FnMut() -> Result<(), E>,
    ) -> Result<(Self, Value), E> {
        let mut bds = Self::blank(params);
        bds.generator = generator.clone();
        let mut tails = vec![[0; N]; usize::from(params.height) + 1];
        for leaf in 0..1 << params.height {
            progress()?;
            for instance in bds.instances.iter_mut().filter(|i| leaf == 3 << i.height) {
                (instance.generator, instance.ahead) = (generator.clone(), generator.clone());
            }
            let value = tree.leaf(leaf, &generator.draw());
            let height = leaf.trailing_ones() as usize;
            tails[height] = merge(tree, &tails, leaf, value, height, |height, node| {
                bds.collect(height, leaf >> height, node)
            });
        }
        Ok((bds, tails[usize::from(params.height)]))
    }

    /// The secret of leaf `next`.
    #[cfg(feature = "channel")]
    pub(super) fn peek(&self) -> Once {
        self.generator.clone().draw()
    }

    /// Moves on from leaf `next`, and returns that leaf's secret and path.
    pub(super) fn spend(&mut self, tree: &impl Tree) -> (Once, Vec<Value>) {
        let (once, path) = (self.generator.draw(), self.path.clone());
        self.next += 1;
        self.instances.iter_mut().for_each(|i| i.ahead.skip());
        if self.next < 1 << self.params.height {
            self.renew_path(tree, &once);
            (0..self.params.updates()).for_each(|_| self.update(tree));
        }
        (once, path)
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.params.to_bytes());
        out.extend(self.next.to_be_bytes());
        out.extend_from_slice(&self.generator.0);
        for nodes in [&self.path, &self.kept, &self.tails, &self.retained] {
            out.extend_from_slice(nodes.as_flattened());
        }
        for instance in &self.instances {
            out.extend(instance.missing.to_be_bytes());
            out.extend_from_slice(&instance.generator.0);
            out.extend_from_slice(&instance.ahead.0);
            out.extend_from_slice(instance.edge.as_flattened());
        }
    }

    /// The length of what [`Self::write`] appends, which is the same at every leaf.
    pub(super) fn len(&self) -> usize {
        let nodes = self.path.len() + self.kept.len() + self.tails.len() + self.retained.len();
        let instances = self.instances.iter().map(|i| 4 + 2 * 32 + N * i.edge.len());
        3 + 4 + 32 + N * nodes + instances.sum::<usize>()
    }

    pub(super) fn read(reader: &mut Reader) -> Result<Self, ParseError> {
        let mut bds = Self::blank(Params::from_bytes(reader.array()?)?);
        bds.next = reader.counter()?;
        bds.generator.0 = reader.array()?;
        let nodes = bds.path.iter_mut().chain(&mut bds.kept);
        for node in nodes.chain(&mut bds.tails).chain(&mut bds.retained) {
            *node = reader.array()?;
        }
        for instance in &mut bds.instances {
            instance.missing = reader.counter()?.min(1 << instance.height);
            instance.generator.0 = reader.array()?;
            instance.ahead.0 = reader.array()?;
            for node in &mut instance.edge {
                *node = reader.array()?;
            }
        }
        Ok(bds)
    }

    fn blank(params: Params) -> Self {
        let nodes = |count: usize| vec![[0; N]; count];
        let instance = |height: usize| Treehash {
            height,
            missing: 0,
            generator: Generator::default(),
            ahead: Generator::default(),
            edge: match params.traversal {
                Traversal::Plain => nodes(1),
                Traversal::Balanced => nodes(height + 1),
            },
        };
        let (height, retained) = (usize::from(params.height), usize::from(params.retained));
        Self {
            params,
            next: 0,
            generator: Generator::default(),
            path: nodes(height),
            kept: nodes(height),
            tails: nodes(params.instances() - 1),
            retained: nodes((1 << retained) - retained - 1),
            instances: (0..params.instances()).map(instance).collect(),
        }
    }

    /// Takes a node from key generation, if the first state holds it.
    fn collect(&mut self, height: usize, index: u32, node: Value) {
        if index == 1 {
            self.path[height] = node;
        } else if index % 2 == 1 && height >= self.instances.len() {
            *self.retained(height, index) = node;
        }
        for instance in self.instances.iter_mut().skip(height) {
            if index >> (instance.height - height) == 3 {
                instance.record(height, node);
            }
        }
    }

    /// Turns the path of leaf `next - 1`, whose secret is `once`, into the path of leaf `next`.
    fn renew_path(&mut self, tree: &impl Tree, once: &Once) {
        // At this height the two leaves are under siblings, and above it their paths agree.
        let fork = self.next.trailing_zeros() as usize;
        self.kept[fork] = self.path[fork];
        self.path[fork] = match fork.checked_sub(1) {
            None => tree.leaf(self.next - 1, once),
            Some(below) => {
                let index = (self.next - 1) >> fork;
                tree.node(fork, index, &self.path[below], &self.kept[below])
            }
        };
        for height in 0..fork {
            self.path[height] = match self.instances.get(height) {
                Some(instance) => instance.edge[0],
                None => *self.retained(height, (self.next >> height) + 1),
            };
        }
        // Upwards, so that an edge is copied before its own instance starts again.
        let restarted = fork.min(self.instances.len());
        for height in 0..restarted {
            let (lower, upper) = self.instances[..restarted].split_at_mut(height + 1);
            let instance = &mut lower[height];
            instance.generator = instance.ahead.clone();
            if let (Traversal::Balanced, [above, ..]) = (self.params.traversal, upper) {
                instance.edge.copy_from_slice(&above.edge[1..]);
            } else if self.next + (3 << height) < 1 << self.params.height {
                instance.missing = 1 << height;
            }
        }
    }

    /// Gives one leaf to the unfinished instance with the lowest tail.
    fn update(&mut self, tree: &impl Tree) {
        // Nodes merge as a binary counter carries, so `missing` tells the height of the lowest tail.
        let unfinished = self.instances.iter_mut().filter(|i| i.missing > 0);
        let Some(instance) = unfinished.min_by_key(|i| i.missing.trailing_zeros()) else {
            return;
        };
        let index = (self.next >> instance.height | 1) + 2;
        let leaf = ((index + 1) << instance.height) - instance.missing;
        instance.missing -= 1;

        let value = tree.leaf(leaf, &instance.generator.draw());
        let height = instance.height.min(leaf.trailing_ones() as usize);
        let node = merge(tree, &self.tails, leaf, value, height, |height, node| {
            instance.record(height, node)
        });
        if height < instance.height {
            self.tails[height] = node;
        }
    }

    /// The place of the right node `index` at `height`: by level from the top, then from the left.
    fn retained(&mut self, height: usize, index: u32) -> &mut Value {
        let depth = usize::from(self.params.height) - height;
        let above = (1 << (depth - 1)) - depth;
        &mut self.retained[above + (index as usize - 3) / 2]
    }
}

impl Treehash {
    /// Notes a node under this one. They come from left to right, so the rightmost stay.
    fn record(&mut self, height: usize, node: Value) {
        if let Some(place) = self.edge.get_mut(self.height - height) {
            *place = node;
        }
    }
}

/// The node at `height` whose last leaf is `leaf`. `visit` sees each node on the way up.
fn merge(
    tree: &impl Tree,
    tails: &[Value],
    leaf: u32,
    mut node: Value,
    height: usize,
    mut visit: impl FnMut(usize, Value),
) -> Value {
    visit(0, node);
    for (height, left) in (1..=height).zip(tails) {
        node = tree.node(height, leaf >> height, left, &node);
        visit(height, node);
    }
    node
}
