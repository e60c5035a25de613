//! One test, on each kind of database.

use rusqlite::Connection;

use super::site::Site;

/// Runs one SQL statement on a site's database, and gives the number that it selects, if any.
pub(crate) type Sql<'a> = &'a dyn Fn(&str) -> Option<i64>;

/// Runs `test` on a site with SQLite and then, if there is a server, on one with PostgreSQL.
pub(crate) fn on_each_database(test: impl Fn(Site, Sql<'_>)) {
    let site = Site::new();
    let file = site.path(".effectgate/effectgate.db");
    eprintln!("on SQLite");
    test(site, &|sql| {
        let database = Connection::open(&file).unwrap();
        let mut statement = database.prepare(sql).unwrap();
        statement.query([]).unwrap().next().unwrap().map(|row| row.get(0).unwrap())
    });
    if let Some((site, database)) = Site::on_postgres() {
        eprintln!("on PostgreSQL");
        test(site, &|sql| database.sql(sql).parse().ok());
    }
}
