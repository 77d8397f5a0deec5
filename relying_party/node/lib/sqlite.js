/** The routes' tables, in SQLite. */

/**
 * A database of `node:sqlite` or `@photostructure/sqlite`.
 *
 * @typedef {object} Database
 * @property {(sql: string) => unknown} exec
 * @property {(sql: string) => {all(...values: any[]): any[], run(...values: any[]): {changes: number | bigint}}} prepare
 */

/**
 * A store in four tables named `pqsk_…`, which it makes if they are missing. Delete a key, or a
 * user's keys, from `pqsk_credentials` by `id` or `userId`.
 *
 * @param {Database} db
 * @returns {import("./express.js").Tables}
 */
export function sqliteStore(db) {
  /** @type {(sql: string, ...values: unknown[]) => any[]} */
  const all = (sql, ...values) => db.prepare(sql).all(...values);
  /** @type {(sql: string, ...values: unknown[]) => boolean} */
  const changes = (sql, ...values) => db.prepare(sql).run(...values).changes > 0;
  /** @param {import("pqsk").Credential} key */
  const moving = ({ publicKey, counter, details }) => [publicKey, counter, details ?? null];

  db.exec(`
    PRAGMA busy_timeout = 30000;
    CREATE TABLE IF NOT EXISTS pqsk_settings (version INTEGER PRIMARY KEY, secret TEXT NOT NULL);
  `);
  changes("INSERT INTO pqsk_settings SELECT 1, ? WHERE NOT EXISTS (SELECT 1 FROM pqsk_settings)", crypto.randomUUID());
  const [{ version, secret }] = all("SELECT * FROM pqsk_settings");
  if (version > 1) throw new Error(`pqsk: these tables have version ${version}, and this release reads version 1: upgrade pqsk`);
  db.exec(`
    CREATE TABLE IF NOT EXISTS pqsk_credentials (id TEXT PRIMARY KEY, userId NOT NULL, publicKey BLOB, counter INTEGER, transports TEXT, details TEXT);
    CREATE INDEX IF NOT EXISTS pqsk_credentials_by_user ON pqsk_credentials (userId);
    CREATE TABLE IF NOT EXISTS pqsk_ceremonies (id TEXT PRIMARY KEY, pending TEXT, expires INTEGER);
    CREATE INDEX IF NOT EXISTS pqsk_ceremonies_by_expiry ON pqsk_ceremonies (expires);
    CREATE TABLE IF NOT EXISTS pqsk_tickets (id TEXT PRIMARY KEY);
  `);

  return {
    secret,
    list: (userId) => all("SELECT id FROM pqsk_credentials WHERE userId = ?", userId),
    load(id) {
      const [row] = all("SELECT * FROM pqsk_credentials WHERE id = ?", id);
      return row && { ...row, transports: JSON.parse(row.transports) };
    },
    insert(key) {
      const sql = "INSERT INTO pqsk_credentials VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
      return changes(sql, key.id, key.userId, key.publicKey, key.counter, JSON.stringify(key.transports ?? []), key.details ?? null);
    },
    replace(old, next) {
      const sql = `UPDATE pqsk_credentials SET publicKey = ?, counter = ?, details = ?
                   WHERE id = ? AND publicKey = ? AND counter = ? AND details IS ?`;
      return changes(sql, ...moving(next), old.id, ...moving(old));
    },
    keep(id, pending, expires) {
      changes("DELETE FROM pqsk_ceremonies WHERE expires < ?", Date.now());
      changes("INSERT INTO pqsk_ceremonies VALUES (?, ?, ?)", id, pending, expires);
    },
    take: (id) => all("DELETE FROM pqsk_ceremonies WHERE id = ? RETURNING pending", id)[0]?.pending,
    spendTicket: (id) => changes("INSERT INTO pqsk_tickets VALUES (?) ON CONFLICT DO NOTHING", id),
  };
}
