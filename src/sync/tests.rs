//! Loom models of the epochs, the biased counter, the fence of a wait and the event count.

#![allow(dead_code, clippy::duplicate_mod, reason = "the real files, on other primitives")]

#[path = "biased.rs"]
mod biased;
#[path = "epoch.rs"]
mod epoch;
#[path = "read_count.rs"]
mod read_count;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicBool;
use loom::sync::{Mutex, MutexGuard};
use loom::thread;

use self::biased::Biased;
use self::epoch::{FastGuard, Guard, RcuPtr, RuntimeGuard, RuntimePtr};
use self::read_count::ReadCount;
use super::event_count::EventCount;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

mod primitives {
    use std::sync::OnceLock;
    use std::sync::atomic::Ordering::SeqCst;

    pub(super) use loom::lazy_static as loom_globals;
    pub use loom::sync::Mutex;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};
    pub use loom::thread::yield_now;

    macro_rules! globals {
        ($($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr;)+) => {
            super::primitives::loom_globals! { $(static ref $name: $type = $value;)+ }
        };
    }
    macro_rules! per_thread {
        (static $name:ident: $type:ty = const $value:block) => {
            loom::thread_local!(static $name: $type = $value);
        };
    }
    pub(super) use {globals, per_thread};

    pub fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
        body()
    }

    /// Loom's type has no constant constructor. This one always starts as null.
    pub struct AtomicPtr<T>(OnceLock<loom::sync::atomic::AtomicPtr<T>>);

    impl<T> AtomicPtr<T> {
        pub const fn new(_null: *mut T) -> Self {
            Self(OnceLock::new())
        }
    }

    impl<T> std::ops::Deref for AtomicPtr<T> {
        type Target = loom::sync::atomic::AtomicPtr<T>;
        fn deref(&self) -> &Self::Target {
            self.0.get_or_init(|| Self::Target::new(std::ptr::null_mut()))
        }
    }

    pub mod thread_word {
        use std::cell::Cell;

        loom::thread_local!(static WORD: Cell<*const ()> = Cell::new(std::ptr::null()));

        pub fn get() -> *const () {
            WORD.with(Cell::get)
        }

        pub fn set(value: *const ()) {
            WORD.with(|word| word.set(value));
        }
    }

    pub fn has_membarrier() -> bool {
        true
    }

    /// `membarrier` is modelled as a fence on each side.
    pub fn light_fence() {
        fence(SeqCst);
    }

    pub fn heavy_fence() -> bool {
        fence(SeqCst);
        true
    }

    pub fn at_thread_exit(_: extern "C" fn(*mut std::ffi::c_void)) {}
}

fn model(body: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(body);
}

/// Stands for a value's memory. Loom reports a read that is not ordered before the freeing.
struct Memory(UnsafeCell<bool>);

// SAFETY: loom runs one thread at a time, and checks each access.
unsafe impl Sync for Memory {}

struct Value(Arc<Memory>);

impl Drop for Value {
    fn drop(&mut self) {
        // SAFETY: loom has checked that nobody else accesses the cell.
        self.0.0.with_mut(|is_freed| unsafe { *is_freed = true });
    }
}

impl Memory {
    fn is_freed(&self) -> bool {
        // SAFETY: loom has checked that nobody writes the cell.
        self.0.with(|is_freed| unsafe { *is_freed })
    }
}

/// Removes and frees a value while another thread runs `read`, which calls back if it finds it.
fn free_during<P: Send + Sync + 'static>(
    pointer: P,
    set: fn(&P, Option<Arc<Value>>),
    read: fn(&P, &dyn Fn()),
) {
    let (pointer, memory) = (Arc::new(pointer), Arc::new(Memory(UnsafeCell::new(false))));
    set(&pointer, Some(Arc::new(Value(Arc::clone(&memory)))));
    drop(Guard::new());
    let reader = thread::spawn({
        let (pointer, memory) = (Arc::clone(&pointer), Arc::clone(&memory));
        move || {
            // The first guard registers the thread.
            drop(Guard::new());
            read(&pointer, &|| assert!(!memory.is_freed()));
        }
    });
    set(&pointer, None);
    epoch::collect();
    reader.join().unwrap();
    assert!(epoch::collect() && memory.is_freed());
}

#[test]
fn loom_a_guard_keeps_a_value_although_a_nested_one_ends() {
    model(|| {
        free_during(RcuPtr::empty(), RcuPtr::set, |pointer, access| {
            let guard = Guard::new();
            let is_found = pointer.get(&guard).is_some();
            drop(Guard::new());
            is_found.then(access);
        });
    });
}

#[test]
fn loom_a_fast_guard_keeps_a_value() {
    model(|| {
        free_during(RcuPtr::empty(), RcuPtr::set, |pointer, access| {
            // SAFETY: this thread holds no guard.
            let guard = unsafe { FastGuard::new() }.unwrap();
            pointer.get(&guard).is_some().then(access);
        });
    });
}

#[test]
fn loom_a_runtime_guard_keeps_the_runtime() {
    model(|| {
        let set = |pointer: &RuntimePtr<Value>, value| drop(pointer.replace(value));
        free_during(RuntimePtr::empty(), set, |pointer, access| {
            let guard = RuntimeGuard::new();
            pointer.visit(&guard).is_some().then(access);
        });
    });
}

#[test]
fn loom_a_biased_counter_loses_no_update_when_it_becomes_shared() {
    fn add(counter: &Biased) {
        // SAFETY: this thread holds no guard.
        let guard = unsafe { FastGuard::new() };
        if !guard.is_some_and(|guard| counter.try_update_fast(&guard, |count| Some(count + 1))) {
            counter.update(|count| Some(count + 1));
        }
    }
    model(|| {
        let counter = Arc::new(Biased::default());
        drop(Guard::new());
        add(&counter);
        let second = thread::spawn({
            let counter = Arc::clone(&counter);
            move || add(&counter)
        });
        add(&counter);
        second.join().unwrap();
        assert_eq!(counter.get(), 3);
    });
}

#[test]
fn loom_of_two_ranks_that_write_and_wait_one_sees_the_others_write() {
    fn read_write_wait_and_look(theirs: &AtomicBool, ours: &AtomicBool) -> bool {
        let (posts, reads) = (Biased::default(), ReadCount::default());
        posts.update(|_| Some(1));
        reads.add(1);
        // SAFETY: this thread holds no guard.
        let guard = unsafe { FastGuard::new() }.unwrap();
        theirs.store(true, Relaxed);
        posts.set_as_owner(&guard, 2);
        reads.fence_after_writes(&posts, &guard);
        ours.load(Relaxed)
    }
    model(|| {
        let words = Arc::new([(); 2].map(|()| AtomicBool::new(false)));
        drop(Guard::new());
        let other = thread::spawn({
            let words = Arc::clone(&words);
            move || read_write_wait_and_look(&words[0], &words[1])
        });
        let has_seen = read_write_wait_and_look(&words[1], &words[0]);
        assert!(other.join().unwrap() || has_seen);
    });
}

#[test]
fn loom_a_sleeper_sees_each_change_or_is_woken() {
    model(|| {
        let shared = Arc::new((EventCount::default(), [(); 2].map(|()| AtomicBool::new(false))));
        let wakers = [0, 1].map(|index| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                shared.1[index].store(true, Relaxed);
                shared.0.wake();
            })
        });
        let key = shared.0.prepare_wait();
        let saw_both = shared.1.iter().all(|flag| flag.load(Relaxed));
        wakers.into_iter().for_each(|waker| waker.join().unwrap());
        assert!(saw_both || shared.0.was_woken(key));
    });
}
