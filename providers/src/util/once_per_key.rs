//! Values that are made once for each key, however many tasks ask at the same time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

pub struct OncePerKey<Key, Value>(Mutex<BTreeMap<Key, Arc<OnceCell<Value>>>>);

impl<Key, Value> Default for OncePerKey<Key, Value> {
    fn default() -> Self {
        OncePerKey(Mutex::default())
    }
}

impl<Key: Ord, Value: Clone> OncePerKey<Key, Value> {
    fn cell(&self, key: Key) -> Arc<OnceCell<Value>> {
        Arc::clone(super::lock(&self.0).entry(key).or_default())
    }

    pub async fn get_or_init(&self, key: Key, make: impl Future<Output = Value>) -> Value {
        self.cell(key).get_or_init(|| make).await.clone()
    }

    /// An error is not kept, so the next caller tries again.
    pub async fn get_or_try_init<E>(&self, key: Key, make: impl Future<Output = Result<Value, E>>) -> Result<Value, E> {
        self.cell(key).get_or_try_init(|| make).await.cloned()
    }
}
