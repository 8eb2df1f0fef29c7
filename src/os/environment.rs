//! Environment variables for a library that has no other way to be configured.
//!
//! `setenv` may free the array that another thread's `getenv` is reading. This module never
//! changes or frees an array: it points `environ` at a new one, so a reader sees either.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use crate::sync::lock;

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// An array that `environ` has pointed to, with its final null. Its entries are addresses.
type Array = &'static [usize];

/// What has been handed to readers, and so can never be freed. It is used again where it fits.
struct Leaked {
    entries: Vec<&'static CStr>,
    arrays: Vec<Array>,
}

static LEAKED: Mutex<Leaked> = Mutex::new(Leaked { entries: Vec::new(), arrays: Vec::new() });

/// Variables that are set until this is dropped. One thread must not hold two.
pub struct TemporaryVariables {
    added: Vec<usize>,
    leaked: MutexGuard<'static, Leaked>,
}

impl TemporaryVariables {
    /// Sets those of `defaults` that the user has not set.
    pub fn set(defaults: &[(&str, String)]) -> Self {
        let mut leaked = lock(&LEAKED);
        let unset = defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none());
        let added: Vec<_> = unset.map(|(name, value)| leaked.entry(name, value)).collect();
        if !added.is_empty() {
            leaked.publish([current_entries(), added.clone()].concat());
        }
        Self { added, leaked }
    }
}

impl Drop for TemporaryVariables {
    fn drop(&mut self) {
        if !self.added.is_empty() {
            // Variables that the program or the library has set meanwhile stay.
            let mut entries = current_entries();
            entries.retain(|entry| !self.added.contains(entry));
            self.leaked.publish(entries);
        }
    }
}

impl Leaked {
    fn entry(&mut self, name: &str, value: &str) -> usize {
        let text = CString::new(format!("{name}={value}")).expect("no NUL in a default");
        let known = self.entries.iter().copied().find(|entry| **entry == *text);
        let entry = known.unwrap_or_else(|| {
            self.entries.push(Box::leak(text.into_boxed_c_str()));
            self.entries[self.entries.len() - 1]
        });
        entry.as_ptr().expose_provenance()
    }

    fn publish(&mut self, mut entries: Vec<usize>) {
        entries.push(0);
        let known = self.arrays.iter().copied().find(|array| **array == *entries);
        let array = known.unwrap_or_else(|| {
            self.arrays.push(entries.leak());
            self.arrays[self.arrays.len() - 1]
        });
        // Release: a reader's loads of the entries depend on its load of this pointer.
        environment().store(array.as_ptr().cast_mut().cast(), Release);
    }
}

fn environment() -> &'static AtomicPtr<*mut c_char> {
    // SAFETY: the variable is an aligned pointer that lives as long as the process.
    unsafe { AtomicPtr::from_ptr(&raw mut environ) }
}

fn current_entries() -> Vec<usize> {
    // Pairs with the store in `publish`.
    let array = environment().load(Acquire);
    if array.is_null() {
        return Vec::new();
    }
    // SAFETY: the array ends in a null pointer. As for `getenv`, a program that calls `setenv`
    // must make sure that no other thread reads the environment.
    let entries = (0..).map(|index| unsafe { ptr::read(array.add(index)) });
    entries.take_while(|entry| !entry.is_null()).map(|entry| entry.expose_provenance()).collect()
}

#[test]
fn a_thread_reads_the_environment_while_variables_come_and_go() {
    let path = std::env::var("PATH").unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 0..2000 {
                let value = (round % 5).to_string();
                let defaults = [("GASPI_RS_TEMPORARY", value.clone()), ("PATH", String::new())];
                let _set = TemporaryVariables::set(&defaults);
                assert_eq!(std::env::var("GASPI_RS_TEMPORARY"), Ok(value));
            }
        });
        while !writer.is_finished() {
            assert_eq!(std::env::var("PATH").as_ref(), Ok(&path));
        }
    });
    assert_eq!(std::env::var_os("GASPI_RS_TEMPORARY"), None);
}
