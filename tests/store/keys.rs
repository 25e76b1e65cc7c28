//! The names of keys, which must be the same in every release.

use lockset::store::StoreKey;

#[test]
fn typed_keys_have_the_pinned_names() {
    let names = [
        (7_u8.store_name("s"), "s/7"),
        (u128::MAX.store_name("s"), "s/340282366920938463463374607431768211455"),
        ((-7_i64).store_name("a/b%"), "a%2Fb%25/-7"),
        (true.store_name("s"), "s/true"),
        ('/'.store_name("s"), "s/%2F"),
        ("".store_name("s"), "s/"),
        (String::from("É/%\0 ").store_name("s"), "s/É%2F%25%00 "),
        (vec![0_u8, 0xab].store_name("s"), "s/00ab"),
        (("GB", 7_u64).store_name("s"), "s/GB/7"),
        (None::<&str>.store_name("s"), "s/%-"),
        (Some("%-").store_name("s"), "s/%+/%25-"),
        (Some(None::<u8>).store_name("s"), "s/%+/%-"),
    ];
    for (name, pinned) in names {
        assert_eq!(name, pinned);
    }
}

#[test]
fn different_keys_have_different_names() {
    let texts = ["", "/", "%", "%2F", "%-", "%+", "a", "a/", "/a", "\0", "%00"];
    let parts = || texts.into_iter().map(Some).chain([None]);
    let mut names = std::collections::HashSet::new();
    for set in texts {
        for key in parts().flat_map(|first| parts().map(move |second| (first, second))) {
            assert!(names.insert(key.store_name(set)), "{set:?} {key:?}");
        }
    }
}

#[cfg(feature = "arrow")]
mod arrow {
    use std::sync::Arc;

    use arrow_array::cast::AsArray;
    use arrow_array::types::Int8Type;
    use arrow_array::*;
    use futures::{StreamExt, stream};
    use lockset::arrow::{BatchLockSet, BatchStreamExt};

    use crate::support::*;

    on_stores!(both: columns_have_the_pinned_names, rows_wait_for_the_store_in_order);

    fn lock(
        columns: Vec<ArrayRef>,
        store: &lockset::store::Store,
    ) -> impl futures::Stream<Item = lockset::arrow::LockedBatch> + Unpin + use<> {
        let names = &["a", "b"][..columns.len()];
        let batch = RecordBatch::try_from_iter(names.iter().zip(columns)).unwrap();
        let key = BatchLockSet::try_new("s", batch.schema())
            .unwrap()
            .bind(&batch.schema(), names)
            .unwrap();
        stream::iter([Ok::<_, String>(batch)]).lock_batches(key).on_store(store).map(Result::unwrap)
    }

    async fn columns_have_the_pinned_names(db: &Database) {
        macro_rules! columns {
            ($($array:ty: $value:expr),*) => { vec![$(Arc::new(<$array>::from(vec![$value])) as ArrayRef),*] };
        }
        let dictionary = DictionaryArray::<Int8Type>::from_iter(["a/b"]);
        let cases = [
            (columns!(Int8Array: -7), "s/-7"),
            (columns!(Int64Array: i64::MIN), "s/-9223372036854775808"),
            (columns!(UInt64Array: u64::MAX), "s/18446744073709551615"),
            (columns!(Int32Array: None::<i32>), "s/%-"),
            (columns!(BooleanArray: true), "s/true"),
            (columns!(StringArray: ""), "s/"),
            (columns!(StringViewArray: "a/b"), "s/a%2Fb"),
            (vec![Arc::new(dictionary) as ArrayRef], "s/a%2Fb"),
            (columns!(BinaryArray: &[0_u8, 0xab][..]), "s/00ab"),
            (columns!(Float64Array: -0.0), "s/0000000000000000"),
            (columns!(Float32Array: -f32::NAN), "s/ffffffff"),
            (columns!(Date32Array: 258), "s/02010000"),
            (columns!(TimestampSecondArray: 1), "s/0100000000000000"),
            (columns!(Decimal128Array: 1_i128), "s/01000000000000000000000000000000"),
            (columns!(LargeStringArray: "GB", UInt16Array: 7), "s/GB/7"),
            (columns!(StringArray: None::<&str>, BooleanArray: false), "s/%-/false"),
        ];
        let store = db.open().await;
        for (columns, pinned) in cases {
            let _locked = lock(columns, &store).next().await.unwrap();
            assert_eq!(held_names(&store).await, [pinned]);
        }
    }

    async fn rows_wait_for_the_store_in_order(db: &Database) {
        let (a, b) = db.open_two().await;
        let guard = b.lock("s/7").await.unwrap();
        let mut locked = lock(vec![Arc::new(Int64Array::from(vec![7, 8, 7]))], &a);
        let mut next = async || {
            let batch = locked.next().await.unwrap();
            let token = batch.tokens().value(0);
            (
                batch
                    .unlock()
                    .column(0)
                    .as_primitive::<arrow_array::types::Int64Type>()
                    .values()
                    .to_vec(),
                token,
            )
        };
        assert_eq!(next().await.0, [8]);
        let mut last = guard.token();
        drop(guard);
        for _ in 0..2 {
            let (keys, token) = next().await;
            assert!(keys == [7] && token > last);
            last = token;
        }
        assert!(locked.next().await.is_none());
    }
}
