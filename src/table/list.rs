//! Doubly linked lists, threaded by id through a pool.

use super::pool::{NIL, Pool};

#[derive(Clone, Copy)]
pub(super) struct Links {
    pub prev: u32,
    pub next: u32,
}

impl Links {
    pub const NONE: Self = Self { prev: NIL, next: NIL };
}

pub(super) trait Linked {
    fn links(&mut self) -> &mut Links;
}

#[derive(Clone, Copy)]
pub(super) struct List {
    pub head: u32,
    pub tail: u32,
}

impl List {
    pub const EMPTY: Self = Self { head: NIL, tail: NIL };

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == NIL
    }

    /// Puts `node` in the pool and at the end of the list, and returns its id.
    #[inline(always)]
    pub fn push<N: Linked>(&mut self, nodes: &mut Pool<N>, mut node: N) -> u32 {
        *node.links() = Links { prev: self.tail, next: NIL };
        let id = nodes.insert(node);
        match std::mem::replace(&mut self.tail, id) {
            NIL => self.head = id,
            prev => nodes[prev].links().next = id,
        }
        id
    }

    /// Puts `node` in the pool and in front of the node `next`, and returns its id.
    pub fn insert_before<N: Linked>(&mut self, nodes: &mut Pool<N>, next: u32, mut node: N) -> u32 {
        let prev = nodes[next].links().prev;
        *node.links() = Links { prev, next };
        let id = nodes.insert(node);
        nodes[next].links().prev = id;
        match prev {
            NIL => self.head = id,
            prev => nodes[prev].links().next = id,
        }
        id
    }

    /// Closes the gap left by a node that had these links.
    #[inline(always)]
    pub fn unlink<N: Linked>(&mut self, nodes: &mut Pool<N>, links: Links) {
        match links.prev {
            NIL => self.head = links.next,
            prev => nodes[prev].links().next = links.next,
        }
        match links.next {
            NIL => self.tail = links.prev,
            next => nodes[next].links().prev = links.prev,
        }
    }
}
