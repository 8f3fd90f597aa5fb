export const stepsPerJob = 8;

/** Two types are all that differs between the databases. MySQL cannot index TEXT. */
export function migrations(db) {
  const serials = { postgres: "BIGINT GENERATED ALWAYS AS IDENTITY", mysql: "BIGINT AUTO_INCREMENT" };
  const serial = serials[db.mode] ?? "INTEGER";
  const text = db.mode === "mysql" ? "VARCHAR(20)" : "TEXT";
  const sql = `
    CREATE TABLE jobs (
      id        INTEGER PRIMARY KEY,
      priority  INTEGER NOT NULL,
      state     ${text} NOT NULL DEFAULT 'queued', -- then claimed, running, and done or cancelled
      cancelled INTEGER NOT NULL DEFAULT 0,        -- the controller asks, and the worker moves the state
      worker    INTEGER,
      claims    INTEGER NOT NULL DEFAULT 0,
      steps     INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX jobs_next ON jobs (state, priority DESC, id);

    CREATE TABLE events (id ${serial} PRIMARY KEY, job INTEGER NOT NULL REFERENCES jobs (id), kind TEXT NOT NULL);

    -- How many jobs have reached each state.
    CREATE TABLE counters (name ${text} PRIMARY KEY, value INTEGER NOT NULL DEFAULT 0);
    INSERT INTO counters (name) VALUES ('running'), ('done'), ('cancelled')`;
  return [{ name: "001-jobs", sql }];
}
