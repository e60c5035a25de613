//! Sharing a process's capacity, so that one tenant's flood or stalled service leaves room for others.

use std::collections::HashMap;
use std::sync::Arc;

use effectgate_core::error::{Code, Error, try_later};
use parking_lot::Mutex;

/// Counts the pieces of work under way. A tenant may have only as many as are still free, so one
/// alone gets half, and a tenant with none gets in for as long as any is left.
#[derive(Clone)]
pub(crate) struct Permits(Arc<Mutex<Taken>>);

struct Taken {
    free: usize,
    by_tenant: HashMap<String, usize>,
}

/// One piece of work's share, until it is dropped.
pub(crate) struct Permit {
    permits: Permits,
    tenant: String,
}

impl Permits {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Taken { free: capacity, by_tenant: HashMap::new() })))
    }

    pub(crate) fn take(&self, tenant: &str) -> Result<Permit, Error> {
        let Taken { free, by_tenant } = &mut *self.0.lock();
        if by_tenant.get(tenant).copied().unwrap_or_default() >= *free {
            let message = "the gate has too many of this tenant's calls under way";
            return Err(try_later(Code::Unavailable, message, 1));
        }
        *by_tenant.entry(tenant.to_owned()).or_default() += 1;
        *free -= 1;
        Ok(Permit { permits: self.clone(), tenant: tenant.to_owned() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Taken { free, by_tenant } = &mut *self.permits.0.lock();
        *free += 1;
        match by_tenant.get_mut(&self.tenant) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(by_tenant.remove(&self.tenant)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_that_take_all_they_can_leave_room_for_the_next() {
        let permits = Permits::new(64);
        let flood = |tenant| std::iter::from_fn(|| permits.take(tenant).ok()).collect::<Vec<_>>();
        let floods = ["a", "b", "c"].map(flood);
        assert_eq!(floods.each_ref().map(Vec::len), [32, 16, 8]);
        assert!(permits.take("quiet").is_ok());
        drop(floods);
        assert_eq!(flood("a").len(), 32);
    }
}
