//! One test, on each kind of database.
//!
//! A test that needs PostgreSQL is named `postgres`, which is how `scripts/test` finds it, and is
//! ignored, so that a run without a server never shows it as passed.

use rusqlite::Connection;

use super::postgres::Database;
use super::site::Site;

/// Makes two tests of each named function: `NAME::sqlite` and `NAME::postgres`. The function takes
/// a [`Site`], or a site and [`Sql`]. One that makes its own sites takes the kind for [`Site::on`].
macro_rules! on_both_databases {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::harness::DatabaseTest;

            #[test]
            fn sqlite() {
                super::$name.run_on("sqlite");
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$name.run_on("postgres");
            }
        }
    )+};
}
pub(crate) use on_both_databases;

/// Makes the test `NAME::postgres` of each named function, which calls [`Site::on_postgres`].
macro_rules! on_postgres {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$name();
            }
        }
    )+};
}
pub(crate) use on_postgres;

/// Runs one SQL statement on a site's database, and gives the number that it selects, if any.
pub(crate) type Sql<'a> = &'a dyn Fn(&str) -> Option<i64>;

/// A function that [`on_both_databases`] can call. `Parameters` only tells the three forms apart.
pub(crate) trait DatabaseTest<Parameters> {
    fn run_on(self, kind: &str);
}

impl<F: Fn(&str)> DatabaseTest<&str> for F {
    fn run_on(self, kind: &str) {
        self(kind);
    }
}

impl<F: Fn(Site)> DatabaseTest<Site> for F {
    fn run_on(self, kind: &str) {
        let (site, _database) = Site::on(kind);
        self(site);
    }
}

impl<F: Fn(Site, Sql<'_>)> DatabaseTest<(Site, Sql<'_>)> for F {
    fn run_on(self, kind: &str) {
        let (site, postgres) = Site::on(kind);
        let file = site.path(".effectgate/effectgate.db");
        self(site, &|sql| match &postgres {
            Some(database) => database.sql(sql).parse().ok(),
            None => {
                let database = Connection::open(&file).unwrap();
                let mut statement = database.prepare(sql).unwrap();
                statement.query([]).unwrap().next().unwrap().map(|row| row.get(0).unwrap())
            }
        });
    }
}

impl Site {
    /// A site on `sqlite` or on `postgres`. Keep the PostgreSQL database while the site is used.
    pub(crate) fn on(kind: &str) -> (Self, Option<Database>) {
        if kind == "sqlite" {
            return (Self::new(), None);
        }
        let (site, database) = Self::on_postgres();
        (site, Some(database))
    }
}
