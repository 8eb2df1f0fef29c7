//! Freeing what other threads may still read, at the cost of two plain stores to a reader.
//!
//! A reader writes the current epoch into its own record before it loads a pointer. A replaced value
//! is freed once no record shows an epoch from before the replacement. The store-load fence that
//! this needs is paid by the side that frees, through `membarrier`.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, compiler_fence, fence};
use std::sync::{Arc, Mutex};

use once_cell::sync::Lazy;
use rustix::thread::{MembarrierCommand, membarrier};

use super::{lock, thread_word};

/// Always even.
static EPOCH: AtomicU64 = AtomicU64::new(2);
static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { readers: Vec::new(), spare: Vec::new(), garbage: Vec::new() });
static HAS_MEMBARRIER: Lazy<bool> =
    Lazy::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());

/// Set in the record while a guard is not a fast one.
const SLOW: u64 = 1;

// It has no destructor, so it works in exit handlers.
thread_local!(static READER: Cell<Option<&'static Reader>> = const { Cell::new(None) });

/// This thread's record, but only where readers need no fence.
#[inline(always)]
fn unfenced() -> Option<&'static Reader> {
    // SAFETY: `register` stores only records, which are never freed.
    unsafe { thread_word::get().cast::<Reader>().as_ref() }
}

/// The epochs in which a thread took its outermost [`Guard`] and [`RuntimeGuard`], or 0.
#[derive(Default)]
#[repr(align(128))]
struct Reader {
    pinned: AtomicU64,
    staying: AtomicU64,
}

struct Registry {
    readers: Vec<&'static Reader>,
    /// Records of threads that have ended.
    spare: Vec<&'static Reader>,
    garbage: Vec<Garbage>,
}

struct Garbage {
    epoch: u64,
    outlives_stays: bool,
    _value: Box<dyn Any + Send>,
}

/// Asks the kernel for `membarrier`, which takes milliseconds once the process has threads.
pub fn prepare() {
    Lazy::force(&HAS_MEMBARRIER);
}

#[cold]
fn register() -> &'static Reader {
    extern "C" fn release(_: *mut c_void) {
        thread_word::set(ptr::null());
        lock(&REGISTRY).spare.extend(READER.take());
    }
    static KEY: Lazy<Option<libc::pthread_key_t>> = Lazy::new(|| {
        let mut key = 0;
        // SAFETY: `key` is writable, and the library is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(release)) } == 0).then_some(key)
    });

    let mut registry = lock(&REGISTRY);
    let reader = registry.spare.pop().unwrap_or_else(|| {
        let reader = &*Box::leak(Box::default());
        registry.readers.push(reader);
        reader
    });
    if let Some(key) = *KEY {
        // SAFETY: the key exists. Any value but null makes its destructor run.
        unsafe { libc::pthread_setspecific(key, ptr::from_ref(reader).cast()) };
    }
    READER.set(Some(reader));
    if *HAS_MEMBARRIER {
        thread_word::set(ptr::from_ref(reader).cast());
    }
    reader
}

/// One word of this thread's record, restored on drop.
struct Hold {
    word: &'static AtomicU64,
    before: u64,
    _this_thread_only: PhantomData<*const ()>,
}

impl Hold {
    #[inline(always)]
    fn new(word: &'static AtomicU64, before: u64, flag: u64) -> Self {
        if before == 0 {
            // Acquire pairs with `retire`: a reader of a later epoch sees the replacement.
            word.store(EPOCH.load(Acquire) | flag, Relaxed);
        }
        // Pairs with the `membarrier` in `barrier`.
        compiler_fence(SeqCst);
        Self { word, before, _this_thread_only: PhantomData }
    }

    #[inline(always)]
    fn nested(word: impl Fn(&'static Reader) -> &'static AtomicU64) -> Self {
        let take = |reader| Self::new(word(reader), word(reader).load(Relaxed), SLOW);
        match unfenced() {
            Some(reader) => take(reader),
            None => {
                let hold = take(READER.get().unwrap_or_else(register));
                // Pairs with the fence in `barrier`.
                fence(SeqCst);
                hold
            }
        }
    }
}

impl Drop for Hold {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the Acquire loads in `collect`: the reads come before the freeing.
        self.word.store(self.before, Release);
    }
}

/// Keeps everything that this thread loads alive. It is not held while waiting for another rank,
/// since it holds up all freeing.
pub struct Guard(Hold);

impl Guard {
    #[inline]
    pub fn new() -> Self {
        Self(Hold::nested(|reader| &reader.pinned))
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
        Some(Self(Guard(Hold::new(&unfenced()?.pinned, 0, 0))))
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
    let reader = unfenced().or_else(|| READER.get()).unwrap_or_else(register);
    ptr::from_ref(&reader.pinned).addr()
}

/// Returns once the other threads' fast guards from before the call have ended. Later ones see what
/// the caller has stored.
pub fn await_fast_guards() {
    // Pairs with the Acquire load in `Hold::new`.
    let epoch = EPOCH.fetch_add(2, Release);
    let (own, readers) = (this_thread(), lock(&REGISTRY).readers.clone());
    // If a filter has forbidden the call since init, a pause lets earlier stores drain instead.
    if !barrier() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    for word in readers
        .iter()
        .map(|reader| &reader.pinned)
        .filter(|word| ptr::from_ref(*word).addr() != own)
    {
        // Pairs with the Release store that ends a hold.
        let is_older = |guard: u64| guard != 0 && guard & SLOW == 0 && guard <= epoch;
        while is_older(word.load(Acquire)) {
            std::thread::yield_now();
        }
    }
}

/// After true, a reader's record is visible here, or the reader sees this thread's earlier stores.
fn barrier() -> bool {
    fence(SeqCst);
    !*HAS_MEMBARRIER || membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}

/// Keeps only what a [`RuntimePtr`] holds alive, and may last for ever.
pub struct RuntimeGuard(#[allow(dead_code)] Hold);

impl RuntimeGuard {
    #[inline]
    pub fn new() -> Self {
        Self(Hold::nested(|reader| &reader.staying))
    }
}

/// Whether this thread holds a guard or a stay, as it may under a signal handler.
pub fn is_held_here() -> bool {
    READER.get().is_some_and(|own| own.pinned.load(Relaxed) | own.staying.load(Relaxed) != 0)
}

/// A value that pinned threads read with no lock. All zeros is the empty state.
#[repr(transparent)]
pub struct RcuPtr<T: Send + Sync + 'static>(AtomicPtr<T>);

impl<T: Send + Sync + 'static> RcuPtr<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Empty cells whose pages cost nothing until they are used.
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

    fn swap(&self, value: Option<Arc<T>>, outlives_stays: bool) -> Option<Arc<T>> {
        let new = value.map_or(ptr::null(), Arc::into_raw);
        // Release pairs with `get`; Acquire with the swap that published the old value.
        let old = self.0.swap(new.cast_mut(), AcqRel);
        // SAFETY: every non-null pointer here came from `Arc::into_raw`, and this one has left.
        let old = (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })?;
        let _value = Box::new(Arc::clone(&old));
        // Pairs with the Acquire load in `Hold::new`.
        let epoch = EPOCH.fetch_add(2, Release) | SLOW;
        lock(&REGISTRY).garbage.push(Garbage { epoch, outlives_stays, _value });
        Some(old)
    }
}

impl<T: Send + Sync + 'static> Drop for RcuPtr<T> {
    fn drop(&mut self) {
        let value = *self.0.get_mut();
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
    pub fn visit<'a>(&'a self, _stay: &'a RuntimeGuard) -> Option<&'a T> {
        // SAFETY: a replaced root is freed only after the stays from before have ended.
        // Acquire pairs with the swap that published it.
        unsafe { self.0.0.load(Acquire).as_ref() }
    }

    pub fn replace(&self, value: Option<Arc<T>>) -> Option<Arc<T>> {
        self.0.swap(value, true)
    }

    /// Leaks the value. It takes no lock, so it works in the child of a `fork`.
    pub fn forget(&self) {
        self.0.0.store(ptr::null_mut(), Relaxed);
    }
}

/// Frees what no thread can reach any more, without waiting. True if nothing is left.
pub fn collect() -> bool {
    let mut registry = lock(&REGISTRY);
    if registry.garbage.is_empty() {
        return true;
    }
    if !barrier() {
        return false;
    }
    let oldest = |word: fn(&Reader) -> &AtomicU64| {
        // Pairs with the Release store that ends a hold.
        let epochs = registry.readers.iter().map(|reader| word(reader).load(Acquire));
        epochs.filter(|epoch| *epoch != 0).min().unwrap_or(u64::MAX)
    };
    let (guard, stay) = (oldest(|reader| &reader.pinned), oldest(|reader| &reader.staying));
    let is_free =
        |item: &mut Garbage| item.epoch < guard && (!item.outlives_stays || item.epoch < stay);
    let free: Vec<_> = registry.garbage.extract_if(.., is_free).collect();
    let finished = registry.garbage.is_empty();
    // Destructors may publish and retire.
    drop(registry);
    drop(free);
    finished
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lives_until_the_pins_from_before_its_replacement_end() {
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
