/** The socket of a MySQL connection is ours: mysql2 cannot end one that is silent, nor use TLS only where it is offered. */
import { connect, type Socket } from "node:net";
import type { ConnectionOptions } from "mysql2";
import type { MysqlHost, MysqlLogin } from "./mysql-url.js";

const clientSsl = 0x0800;

export function socketTo({ host, port, socketPath }: MysqlHost): Socket {
  const socket =
    socketPath === undefined
      ? connect({ host, port, noDelay: true, keepAlive: true, keepAliveInitialDelay: 10_000 })
      : connect(socketPath);
  // Given an IP address, mysql2 names no host to TLS, and Node would check the certificate against "localhost".
  return Object.assign(socket, { _host: host }).on("error", () => undefined);
}

/** Waits for the server's greeting, and gives mysql2's options for one connection on `socket`. Use them at once. */
export async function optionsOn(
  socket: Socket,
  login: MysqlLogin,
  host: MysqlHost,
): Promise<ConnectionOptions> {
  const greeting = await peekPacket(socket);
  // The protocol's version, the server's as text, a connection id, eight bytes of salt, a filler, the capabilities.
  const at = greeting.indexOf(0, 5) + 14;
  const offersTls = greeting[4] === 10 && at + 2 <= greeting.length && greeting.readUInt16LE(at) & clientSsl;
  const options = { ...login.options, ...host, stream: () => socket.resume(), connectTimeout: 0 };
  if (login.tlsIsOptional && !offersTls) delete options.ssl;
  return options;
}

function peekPacket(socket: Socket): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    let seen = Buffer.alloc(0);
    const hungUp = (): void => {
      reject(Object.assign(new Error("The server hung up with no greeting."), { code: "ECONNRESET" }));
    };
    const read = (chunk: Buffer): void => {
      seen = Buffer.concat([seen, chunk]);
      if (seen.length < 4) return;
      // A greeting is short, and is packet 0.
      if (seen.readUInt16LE(2) !== 0)
        socket.destroy(new Error("The server does not speak MySQL's protocol."));
      else if (seen.length >= 4 + seen.readUInt16LE(0)) {
        socket.off("data", read).off("error", reject).off("close", hungUp).pause().unshift(seen);
        resolve(seen);
      }
    };
    socket.on("data", read).once("error", reject).once("close", hungUp);
  });
}
