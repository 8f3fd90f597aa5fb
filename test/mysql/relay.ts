import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { onTestFinished } from "vitest";

/** A relay to a MySQL server, without TLS, that can lose its answers. It ends with the test. */
export async function startRelay(server: { port: number; url: string }) {
  let target = server.port;
  const sockets: Socket[] = [];
  let trap: { sql: string; loses: "the connection" | "the answer" | "everything" } | undefined;
  let silent = false;
  const relay = createServer((near) => {
    sockets.push(near.on("error", () => undefined));
    if (silent) return;
    const far = connect(target, "127.0.0.1").on("error", () => undefined);
    sockets.push(far);
    let sprung: typeof trap;
    near.on("data", (chunk) => {
      if (trap && chunk.includes(trap.sql)) [sprung, trap] = [trap, undefined];
      silent ||= sprung?.loses === "everything";
      far.write(chunk);
    });
    far.on("data", (chunk) => {
      if (!sprung) near.write(chunk);
      else if (sprung.loses === "the connection") near.destroy();
    });
    // A silent network does not pass a close on either.
    const isSilent = () => sprung && sprung.loses !== "the connection";
    near.on("close", () => isSilent() || far.destroy());
    far.on("close", () => isSilent() || near.end());
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  onTestFinished(() => {
    relay.close();
    for (const socket of sockets) socket.destroy();
  });
  const { port } = relay.address() as AddressInfo;
  return {
    port,
    url: `${server.url.replace(String(server.port), String(port))}?ssl-mode=DISABLED&get-server-public-key=true`,
    /** The next statement that holds `sql` reaches the server, and then something is lost. */
    after(sql: string, loses: NonNullable<typeof trap>["loses"]) {
      trap = { sql, loses };
    },
    /** New connections get no answer, or get one again. */
    silence(on = true) {
      silent = on;
    },
    /** New connections go to another server. */
    pointAt(other: { port: number }) {
      target = other.port;
    },
  };
}
