//! Epoch-based reclamation: freeing what other threads may still read, at the cost of two plain
//! stores to a reader.
//!
//! A reader writes the current epoch into its own record before it loads a pointer. A replaced value
//! is freed once no record shows an epoch from before the replacement. The store-load fence that
//! this needs is paid by the side that frees, through `membarrier`.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::lock;
use super::primitives::{
    AtomicPtr, AtomicU64, Mutex, at_thread_exit, fence, globals, has_membarrier, heavy_fence,
    light_fence, per_thread, thread_word, with_signals_blocked, yield_now,
};

globals! {
    /// Always even, which leaves the lowest bit for `SLOW`.
    static EPOCH: AtomicU64 = AtomicU64::new(2);
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { readers: Vec::new(), spare: Vec::new(), garbage: Vec::new() });
}

/// Set in the record while a guard is not a fast one.
const SLOW: u64 = 1;

// It has no destructor, so it works in exit handlers.
per_thread!(static READER: Cell<Option<&'static Reader>> = const { Cell::new(None) });

/// This thread's record, but only where readers need no fence.
#[inline(always)]
fn reader_without_fence() -> Option<&'static Reader> {
    // SAFETY: `register` stores only records, which are never freed.
    unsafe { thread_word::get().cast::<Reader>().as_ref() }
}

/// The epochs in which a thread took its outermost [`Guard`] and [`RuntimeGuard`], or 0.
#[derive(Default)]
#[repr(align(128))]
struct Reader {
    guard_epoch: AtomicU64,
    runtime_epoch: AtomicU64,
}

struct Registry {
    readers: Vec<&'static Reader>,
    /// Records of threads that have ended.
    spare: Vec<&'static Reader>,
    garbage: Vec<Garbage>,
}

struct Garbage {
    epoch: u64,
    awaits_runtime_guards: bool,
    _value: Box<dyn Any + Send>,
}

/// Asks the kernel for `membarrier`, which takes milliseconds once the process has threads.
pub fn prepare() {
    has_membarrier();
}

/// Signals wait, since a handler's call would register too, and need the lock or the allocator.
#[cold]
fn register() -> &'static Reader {
    extern "C" fn release(_: *mut c_void) {
        with_signals_blocked(|| {
            thread_word::set(ptr::null());
            lock(&REGISTRY).spare.extend(READER.with(Cell::take));
        });
    }
    with_signals_blocked(|| {
        let mut registry = lock(&REGISTRY);
        let reader = registry.spare.pop().unwrap_or_else(|| {
            let reader = &*Box::leak(Box::default());
            registry.readers.push(reader);
            reader
        });
        at_thread_exit(release);
        READER.with(|own| own.set(Some(reader)));
        if has_membarrier() {
            thread_word::set(ptr::from_ref(reader).cast());
        }
        reader
    })
}

/// The epoch in one word of this thread's record. Dropping it restores the word.
struct Announcement {
    word: &'static AtomicU64,
    before: u64,
    _this_thread_only: PhantomData<*const ()>,
}

impl Announcement {
    #[inline(always)]
    fn new(word: &'static AtomicU64, before: u64, flag: u64) -> Self {
        if before == 0 {
            // Acquire pairs with the increment in `RcuPtr::swap`: a reader of a later epoch sees the replacement.
            word.store(EPOCH.load(Acquire) | flag, Relaxed);
        }
        // Pairs with `heavy_fence` in `collect` and `await_fast_guards`.
        light_fence();
        Self { word, before, _this_thread_only: PhantomData }
    }

    #[inline(always)]
    fn nested(word: impl Fn(&'static Reader) -> &'static AtomicU64) -> Self {
        let take = |reader| Self::new(word(reader), word(reader).load(Relaxed), SLOW);
        match reader_without_fence() {
            Some(reader) => take(reader),
            None => {
                let announcement = take(READER.with(Cell::get).unwrap_or_else(register));
                // Pairs with `heavy_fence`, which without `membarrier` is a plain fence.
                fence(SeqCst);
                announcement
            }
        }
    }
}

impl Drop for Announcement {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the Acquire loads in `collect`: the reads come before the freeing.
        self.word.store(self.before, Release);
    }
}

/// Keeps everything that this thread loads alive. It is not held while waiting for another rank,
/// since it holds up all freeing.
pub struct Guard(Announcement);

impl Guard {
    #[inline]
    pub fn new() -> Self {
        Self(Announcement::nested(|reader| &reader.guard_epoch))
    }
}

/// The cheapest guard. Its holder takes no lock and waits for nothing.
pub struct FastGuard(Guard);

impl FastGuard {
    /// `None` if this thread needs [`Guard::new`].
    ///
    /// # Safety
    /// The thread must hold no other guard.
    #[inline(always)]
    pub unsafe fn new() -> Option<Self> {
        Some(Self(Guard(Announcement::new(&reader_without_fence()?.guard_epoch, 0, 0))))
    }

    /// The same as [`this_thread`].
    #[inline(always)]
    pub fn thread(&self) -> usize {
        ptr::from_ref(self.0.0.word).addr()
    }
}

impl std::ops::Deref for FastGuard {
    type Target = Guard;
    #[inline(always)]
    fn deref(&self) -> &Guard {
        &self.0
    }
}

/// An address that no other living thread has.
#[inline]
pub fn this_thread() -> usize {
    let reader = reader_without_fence().or_else(|| READER.with(Cell::get)).unwrap_or_else(register);
    ptr::from_ref(&reader.guard_epoch).addr()
}

/// Returns once the other threads' fast guards from before the call have ended. Later ones see what
/// the caller has stored.
pub fn await_fast_guards() {
    // Pairs with the Acquire load in `Announcement::new`.
    let epoch = EPOCH.fetch_add(2, Release);
    let (own, readers) = (this_thread(), lock(&REGISTRY).readers.clone());
    // If a filter has forbidden the call since init, a pause lets earlier stores drain instead.
    if !heavy_fence() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    for word in readers
        .iter()
        .map(|reader| &reader.guard_epoch)
        .filter(|word| ptr::from_ref(*word).addr() != own)
    {
        // Pairs with the Release store that ends an announcement.
        let is_older = |guard: u64| guard != 0 && guard & SLOW == 0 && guard <= epoch;
        while is_older(word.load(Acquire)) {
            yield_now();
        }
    }
}

/// Keeps only what a [`RuntimePtr`] holds alive, and may last for ever.
pub struct RuntimeGuard(#[allow(dead_code)] Announcement);

impl RuntimeGuard {
    #[inline]
    pub fn new() -> Self {
        Self(Announcement::nested(|reader| &reader.runtime_epoch))
    }
}

/// Whether this thread holds a guard of any kind, as it may under a signal handler.
pub fn is_held_here() -> bool {
    READER
        .with(Cell::get)
        .is_some_and(|own| own.guard_epoch.load(Relaxed) | own.runtime_epoch.load(Relaxed) != 0)
}

/// A value that threads under a [`Guard`] read with no lock. All zeros is the empty state.
#[repr(transparent)]
pub struct RcuPtr<T: Send + Sync + 'static>(AtomicPtr<T>);

impl<T: Send + Sync + 'static> RcuPtr<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Empty pointers whose pages cost nothing until they are used.
    pub fn table(count: usize) -> Box<[Self]> {
        let zeros = Box::into_raw(vec![0usize; count].into_boxed_slice());
        // SAFETY: `Self` has the layout of `usize`, and zero is the null pointer.
        unsafe { Box::from_raw(zeros as *mut [Self]) }
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, _guard: &'a Guard) -> Option<&'a T> {
        // SAFETY: a replaced value is freed only after the guards from before have ended.
        // Acquire pairs with the swap that published it.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// The old value is freed by a later [`collect`].
    pub fn set(&self, value: Option<Arc<T>>) {
        self.swap(value, false);
    }

    fn swap(&self, value: Option<Arc<T>>, awaits_runtime_guards: bool) -> Option<Arc<T>> {
        let new = value.map_or(ptr::null(), Arc::into_raw);
        // Release pairs with `get`; Acquire with the swap that published the old value.
        let old = self.0.swap(new.cast_mut(), AcqRel);
        // SAFETY: every non-null pointer here came from `Arc::into_raw`, and this one has left.
        let old = (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })?;
        let _value = Box::new(Arc::clone(&old));
        // Pairs with the Acquire load in `Announcement::new`.
        let epoch = EPOCH.fetch_add(2, Release) | SLOW;
        lock(&REGISTRY).garbage.push(Garbage { epoch, awaits_runtime_guards, _value });
        Some(old)
    }
}

impl<T: Send + Sync + 'static> Drop for RcuPtr<T> {
    fn drop(&mut self) {
        let value = self.0.load(Relaxed);
        if !value.is_null() {
            // SAFETY: it came from `Arc::into_raw`, and every reference to it borrowed `self`.
            drop(unsafe { Arc::from_raw(value) });
        }
    }
}

/// A published value that a [`RuntimeGuard`] keeps alive too.
pub struct RuntimePtr<T: Send + Sync + 'static>(RcuPtr<T>);

impl<T: Send + Sync + 'static> RuntimePtr<T> {
    pub const fn empty() -> Self {
        Self(RcuPtr::empty())
    }

    /// Only a hint, so it orders nothing.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.0.load(Relaxed).is_null()
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, guard: &'a Guard) -> Option<&'a T> {
        self.0.get(guard)
    }

    #[inline(always)]
    pub fn visit<'a>(&'a self, _guard: &'a RuntimeGuard) -> Option<&'a T> {
        // SAFETY: a replaced value is freed only after the runtime guards from before have ended.
        // Acquire pairs with the swap that published it.
        unsafe { self.0.0.load(Acquire).as_ref() }
    }

    pub fn replace(&self, value: Option<Arc<T>>) -> Option<Arc<T>> {
        self.0.swap(value, true)
    }

    /// Leaks the value. It takes no lock, so it works in the child of a `fork`.
    pub fn forget(&self) {
        /// Keeps the value reachable, so that leak checkers do not report it.
        #[used]
        static FORGOTTEN: std::sync::atomic::AtomicPtr<()> =
            std::sync::atomic::AtomicPtr::new(ptr::null_mut());
        FORGOTTEN.store(self.0.0.swap(ptr::null_mut(), Relaxed).cast(), Relaxed);
    }
}

/// Frees what no thread can reach any more, without waiting. True if nothing is left.
pub fn collect() -> bool {
    let mut registry = lock(&REGISTRY);
    if registry.garbage.is_empty() {
        return true;
    }
    if !heavy_fence() {
        return false;
    }
    let oldest = |word: fn(&Reader) -> &AtomicU64| {
        // Pairs with the Release store that ends an announcement.
        let epochs = registry.readers.iter().map(|reader| word(reader).load(Acquire));
        epochs.filter(|epoch| *epoch != 0).min().unwrap_or(u64::MAX)
    };
    let (guard, runtime_guard) =
        (oldest(|reader| &reader.guard_epoch), oldest(|reader| &reader.runtime_epoch));
    let is_free = |item: &mut Garbage| {
        item.epoch < guard && (!item.awaits_runtime_guards || item.epoch < runtime_guard)
    };
    let free: Vec<_> = registry.garbage.extract_if(.., is_free).collect();
    let finished = registry.garbage.is_empty();
    // Destructors may publish and retire.
    drop(registry);
    drop(free);
    finished
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_value_lives_until_the_guards_from_before_its_replacement_end() {
        let value = Arc::new(7);
        let cell = RcuPtr::empty();
        cell.set(Some(Arc::clone(&value)));
        let guard = Guard::new();
        let seen = cell.get(&guard).unwrap();
        cell.set(None);
        drop(Guard::new());
        assert!(!collect());
        assert_eq!((*seen, Arc::strong_count(&value)), (7, 2));
        drop(guard);
        while Arc::strong_count(&value) > 1 {
            collect();
        }
    }
}
