//! The key table against a `HashMap`, as it grows and shrinks a few buckets at a time.

use std::collections::HashMap;

use fastrand::Rng;

use crate::table::{Access, Claim, HashedKey, KeyId, Table};

/// These pass the sizes at which the table turns dense and stops doubling, in both directions.
const SIZES: [usize; 9] = [100_000, 30_000, 45_000, 3_000, 9_000, 10, 700, 0, 300];
const STEPS_BETWEEN_FULL_CHECKS: usize = 25_000;

/// Each pair of neighbouring keys shares a hash, so that equal hashes are tried at every size.
fn hash(key: u32) -> u32 {
    (u64::from(key / 2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

struct Pair {
    table: Table<u32>,
    /// The id of each key, and its number of claims.
    map: HashMap<u32, (KeyId, usize)>,
    claims: Vec<(u32, Claim)>,
}

impl Pair {
    fn claim(&mut self, key: u32) {
        let (claim, _) =
            self.table.claim(HashedKey { key, hash: hash(key), access: Access::Exclusive });
        let (id, claims) = self.map.entry(key).or_insert((claim.key, 0));
        assert_eq!(*id, claim.key, "key {key} was added twice");
        *claims += 1;
        self.claims.push((key, claim));
    }

    fn drop_claim(&mut self, index: usize) {
        let (key, claim) = self.claims.swap_remove(index);
        self.table.drop_claim(claim);
        match self.map.get_mut(&key).unwrap() {
            (_, 1) => _ = self.map.remove(&key),
            (_, claims) => *claims -= 1,
        }
        self.check(key);
    }

    fn check(&self, key: u32) {
        let expected = self.map.get(&key).map(|(id, _)| *id);
        assert_eq!(self.table.keys.find(hash(key), &key), expected, "key {key}");
        assert!(expected.is_none_or(|id| *self.table.key(id) == key));
        assert_eq!(self.table.key_count(), self.map.len());
    }

    fn check_all(&self) {
        self.map.keys().for_each(|&key| self.check(key));
    }
}

/// Takes the table through all the sizes, and sets the reserve that `reserve` gives before each.
fn grow_and_shrink(seed: u64, reserve: impl Fn(&mut Rng) -> Option<usize>) {
    let mut random = Rng::with_seed(seed);
    let mut pair = Pair { table: Table::new(1, false), map: HashMap::new(), claims: Vec::new() };
    for size in SIZES {
        if let Some(reserve) = reserve(&mut random) {
            pair.table.set_reserve(reserve);
            pair.check_all();
        }
        let mut steps = 0;
        while pair.map.len() != size {
            if pair.claims.is_empty() || (pair.map.len() < size) == (random.u8(..8) > 0) {
                pair.claim(random.u32(..1_000_000));
            } else {
                pair.drop_claim(random.usize(..pair.claims.len()));
            }
            steps += 1;
            if steps % STEPS_BETWEEN_FULL_CHECKS == 0 {
                pair.check_all();
            }
        }
        pair.check_all();
    }
}

#[test]
fn keys_agree_with_a_map_as_they_grow_and_shrink() {
    grow_and_shrink(1, |_| None);
}

#[test]
fn keys_agree_with_a_map_under_a_reserve_above_their_number() {
    grow_and_shrink(2, |_| Some(200_000));
}

#[test]
fn keys_agree_with_a_map_under_a_reserve_that_changes() {
    grow_and_shrink(3, |random| random.choice([0, 100, 4_096, 20_000, 65_536]));
}
