use super::*;

struct Store {
    cells: Vec<AtomicU32>,
    summary: Vec<AtomicU64>,
    event: EventCount,
    summary_lock: SummarySeqlock,
}

impl Store {
    fn new(count: usize) -> Self {
        Self {
            cells: (0..count).map(|_| AtomicU32::new(0)).collect(),
            summary: (0..summary_words(count)).map(|_| AtomicU64::new(0)).collect(),
            event: EventCount::default(),
            summary_lock: SummarySeqlock::default(),
        }
    }

    fn notifications(&self) -> NotificationArray<'_> {
        NotificationArray { cells: &self.cells, summary: &self.summary, event: &self.event }
    }
}

#[cfg(not(loom))]
proptest::proptest! {
    #[test]
    fn find_gives_the_lowest_set_cell(
        steps in proptest::collection::vec((0..9000u32, 0..9001usize, 0..9001usize, 0..3u8), 0..200),
    ) {
        let store = Store::new(9000);
        let mut model = std::collections::BTreeSet::new();
        for (id, a, b, action) in steps {
            let range = a.min(b)..a.max(b);
            let expected = model.range(range.start as u32..range.end as u32).next().copied();
            assert_eq!(store.notifications().find(range, &store.summary_lock), expected);
            match expected {
                Some(found) if action > 0 => {
                    assert_eq!(store.notifications().reset(found), Some(found + 1));
                    model.remove(&found);
                }
                _ => {
                    assert!(store.notifications().set(id, id + 1));
                    model.insert(id);
                }
            }
        }
    }
}

#[cfg(loom)]
mod models {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    /// A store whose summary has a bit over an empty block, so that finders tidy.
    fn stale_store() -> Arc<Store> {
        let store = Store::new(2);
        store.summary[0].store(1, Relaxed);
        Arc::new(store)
    }

    #[test]
    fn loom_a_waiter_sees_the_data_or_is_woken() {
        for range in [0..1, 0..2] {
            loom::model(move || {
                let (store, data) = (stale_store(), Arc::new(AtomicU32::new(0)));
                let notifier = thread::spawn({
                    let (store, data) = (store.clone(), data.clone());
                    move || {
                        data.store(5, Relaxed);
                        store.notifications().set(0, 1);
                    }
                });
                let find = || store.notifications().find(range.clone(), &store.summary_lock);
                let early = find();
                let armed = store.event.prepare_wait();
                let found = early.or_else(find);
                assert!(found.is_none() || data.load(Relaxed) == 5);
                notifier.join().unwrap();
                assert!(found.is_some() || store.event.was_woken(armed));
                assert_eq!(find(), Some(0));
            });
        }
    }

    #[test]
    fn loom_tidying_hides_no_cell_from_another_thread() {
        loom::model(|| {
            let store = stale_store();
            let other = thread::spawn({
                let store = store.clone();
                move || store.notifications().find(0..2, &store.summary_lock)
            });
            store.notifications().set(0, 1);
            assert_eq!(store.notifications().find(0..2, &store.summary_lock), Some(0));
            other.join().unwrap();
        });
    }

    #[test]
    fn loom_one_of_two_resets_gets_the_value() {
        loom::model(|| {
            let store = stale_store();
            store.notifications().set(0, 9);
            let other = thread::spawn({
                let store = store.clone();
                move || store.notifications().reset(0).unwrap()
            });
            assert_eq!(store.notifications().reset(0).unwrap() + other.join().unwrap(), 9);
        });
    }
}
