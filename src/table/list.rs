//! Doubly linked lists threaded by index through a pool.

use super::pool::{NIL, Pool};

#[derive(Clone, Copy)]
pub(super) struct Links {
    pub prev: u32,
    pub next: u32,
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

    /// Makes `node` the tail and returns the links that it must be stored with.
    #[inline(always)]
    pub fn append<N: Linked>(&mut self, nodes: &mut Pool<N>, node: u32) -> Links {
        let prev = std::mem::replace(&mut self.tail, node);
        match prev {
            NIL => self.head = node,
            prev => nodes[prev].links().next = node,
        }
        Links { prev, next: NIL }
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
