//! Doubly linked lists threaded by index through a slab.

use slab::Slab;

/// The index that points at nothing.
pub(super) const NIL: u32 = u32::MAX;

/// Narrows a slab key. Four billion entries would need hundreds of gigabytes first.
#[inline]
pub(crate) fn index(key: usize) -> u32 {
    assert!(key < NIL as usize, "a lock set holds under 2^32 records");
    key as u32
}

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
    #[inline]
    pub fn append<N: Linked>(&mut self, nodes: &mut Slab<N>, node: u32) -> Links {
        let prev = std::mem::replace(&mut self.tail, node);
        match prev {
            NIL => self.head = node,
            prev => nodes[prev as usize].links().next = node,
        }
        Links { prev, next: NIL }
    }

    /// Closes the gap left by a node that had these links.
    #[inline]
    pub fn unlink<N: Linked>(&mut self, nodes: &mut Slab<N>, links: Links) {
        match links.prev {
            NIL => self.head = links.next,
            prev => nodes[prev as usize].links().next = links.next,
        }
        match links.next {
            NIL => self.tail = links.prev,
            next => nodes[next as usize].links().prev = links.prev,
        }
    }
}
