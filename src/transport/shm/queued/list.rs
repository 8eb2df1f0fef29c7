//! A list that only grows, so that threads walk it with no lock.

use std::iter::successors;
use std::sync::OnceLock;

pub struct GrowingList<T>(OnceLock<Box<(T, Self)>>);

impl<T> Default for GrowingList<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> GrowingList<T> {
    pub fn push(&self, value: T) {
        let (mut list, mut entry) = (self, Box::new((value, Self::default())));
        while let Err(refused) = list.0.set(entry) {
            (list, entry) = (&list.0.wait().1, refused);
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        successors(self.0.get(), |entry| entry.1.0.get()).map(|entry| &entry.0)
    }
}

impl<T> Drop for GrowingList<T> {
    /// A loop, since recursion could overflow a small stack.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut entry) = next {
            next = entry.1.0.take();
        }
    }
}
