//! An installation with a fixture's configuration, and all that it talks to.

use std::any::Any;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use effectgate_core::secret::Secret;
use effectgate_store::{Place, Store};
use serde_json::{Value, json};

use super::database::Database;
use super::host::Host;
use super::services::Services;
use crate::harness::{Message, Site, token};

pub(super) struct World {
    pub(super) site: Site,
    pub(super) services: Arc<Services>,
    pub(super) host: Host,
    pub(super) database: Database,
    /// A PostgreSQL database ends with this.
    _lifetime: Box<dyn Any>,
}

impl World {
    /// One with an empty database of this kind.
    pub(super) fn new(fixture: &Path, kind: &str) -> Self {
        let (mut site, database, _lifetime) = if kind == "postgres" {
            let (site, server) = Site::on_postgres();
            (site, Database::Postgres(server.url.clone()), Box::new(server) as Box<dyn Any>)
        } else {
            let site = Site::new();
            let file = site.path(".effectgate/effectgate.db");
            (site, Database::Sqlite(file), Box::new(()) as Box<dyn Any>)
        };
        let (host, mock) = (Host::up(), site.shop.url());
        let read = |name| fs::read_to_string(fixture.join(name)).unwrap();
        let mut config: Value = serde_saphyr::from_str(&read("effectgate.yaml")).unwrap();
        for source in config["sources"].as_object_mut().unwrap().values_mut() {
            if source.get("sandbox").is_none() {
                source["outbound_proxy"] = mock.as_str().into();
            }
        }
        config["runtimes"] = json!({"override": {"endpoint": host.mock.url()}});
        site.edit(json!({"sources": null, "agents": null, "approvers": null}));
        site.edit(config);
        site.write("shop.yaml", &read("shop.yaml"));
        site.set_env("FINANCE_TOKEN", token("finance"));
        site.set_env("FIRST_CHANNEL", format!("{mock}/first"));
        site.set_env("SECOND_CHANNEL", format!("{mock}/second"));
        Self { services: Services::on(&site.shop), site, host, database, _lifetime }
    }

    /// Has the gate use this master key, in the way that is usual for its database.
    pub(super) fn use_key(&mut self, file: &Path) {
        let key = fs::read_to_string(file).unwrap();
        match self.database {
            Database::Sqlite(_) => self.site.write(".effectgate/master.key", &key),
            Database::Postgres(_) => self.site.set_env("MASTER_KEY", key),
        }
    }

    /// Has everything out there be as it is after the fixture was made.
    pub(super) fn move_on(&self) {
        self.services.has_changed.store(true, SeqCst);
        self.services.has_recovered.store(true, SeqCst);
    }

    /// Opens the database, which migrates it. Unlike a gate, this changes no record.
    pub(super) fn store(&self) -> Store {
        let variable = |name: &str| {
            let (_, value) = self.site.env.iter().rfind(|(it, _)| it == name)?;
            Some(Secret::new(value.clone()))
        };
        let place = Place {
            folder: self.site.path(".effectgate"),
            database: variable("DATABASE_URL"),
            master_key: variable("MASTER_KEY"),
        };
        Store::open(&place, |_| {}).unwrap()
    }

    /// The requests with this first line that have arrived so far.
    pub(super) fn arrived(&self, line: &str) -> Vec<Message> {
        self.site.shop.deliveries().into_iter().filter(|it| it.line == line).collect()
    }

    /// How often the call with this id has arrived.
    pub(super) fn times_sent(&self, id: &str) -> usize {
        self.site.shop.delivered_calls().iter().filter(|it| *it == id).count()
    }
}
