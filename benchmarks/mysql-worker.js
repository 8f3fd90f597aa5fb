// One contender of mysql.js. Neither uses TLS, and both prepare a statement that has parameters.
import { open } from "fairgate";
import mysql from "mysql2/promise";

const [library, url] = process.argv.slice(2);
const read = "SELECT * FROM jobs WHERE id = ?";
const write = "UPDATE jobs SET n = n + 1 WHERE id = ?";

const libraries = {
  async fairgate() {
    const db = await open(`${url}?ssl=false&allowPublicKeyRetrieval=true`);
    return {
      constant: () => db.get("SELECT 1"),
      read: (id) => db.get(read, [id]),
      transaction: (id) =>
        db.transaction(async (tx) => {
          await tx.get(read, [id]);
          await tx.run(write, [id]);
        }),
    };
  },
  mysql2() {
    // Without `trace: false`, it would record a stack for each call.
    const pool = mysql.createPool({ uri: url, allowPublicKeyRetrieval: true, trace: false });
    return {
      constant: () => pool.query("SELECT 1"),
      read: (id) => pool.execute(read, [id]),
      async transaction(id) {
        const connection = await pool.getConnection();
        await connection.beginTransaction();
        await connection.execute(read, [id]);
        await connection.execute(write, [id]);
        await connection.commit();
        connection.release();
      },
    };
  },
};

const calls = await libraries[library]();
process.on("message", async ({ call, ms }) => {
  const start = performance.now();
  let count = 0;
  async function caller(_, id) {
    for (; performance.now() - start < ms; count++) await calls[call](id);
  }
  await Promise.all(Array.from({ length: 200 }, caller));
  process.send((count * 1000) / (performance.now() - start));
});
process.send("ready");
