use rusqlite::{Connection, Result};
use std::{env, io};

fn run(db: &Connection, line: &str) -> Result<()> {
    for sql in line.split(';') {
        let mut statement = db.prepare(sql)?;
        let mut rows = statement.query([])?;
        while rows.next()?.is_some() {}
    }
    Ok(())
}

fn main() -> Result<()> {
    let db = Connection::open(env::args().nth(1).unwrap())?;
    if let Ok(path) = env::var("EXTENSION") {
        unsafe { db.load_extension_enable().and_then(|_| db.load_extension(path, None))? }
    }
    for line in io::stdin().lines() {
        match run(&db, &line.unwrap()) {
            Ok(()) => println!("ok"),
            Err(error) => println!("{error}"),
        }
    }
    Ok(())
}
