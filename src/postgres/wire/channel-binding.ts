/** The `tls-server-end-point` of RFC 5929, which ties a SCRAM login to the certificate that the client was shown. */
import { hash } from "node:crypto";

/** By the end of an object identifier in DER: RSA's, ECDSA's, and the bare hash's, which RSA-PSS has as a parameter. */
const hashes: [string, RegExp][] = [
  ["sha512", /2a864886f70d01010d|2a8648ce3d040304|608648016503040203/],
  ["sha384", /2a864886f70d01010c|2a8648ce3d040303|608648016503040202/],
  ["sha224", /2a864886f70d01010e|2a8648ce3d040301|608648016503040204/],
  // It also stands in for MD5 and SHA-1.
  ["sha256", /2a864886f70d01010[45ab]|2a8648ce3d040302|2a8648ce3d0401/],
];

/** The certificate's digest, by the hash of its signature. Undefined if that has none, as with Ed25519. */
export function endPointOf(certificate: Buffer): Buffer | undefined {
  const [inside] = contentsAt(certificate, 0);
  const [, afterSigned] = contentsAt(certificate, inside);
  const algorithm = certificate.toString("hex", ...contentsAt(certificate, afterSigned));
  const [name] = hashes.find(([, pattern]) => pattern.test(algorithm)) ?? [];
  return name === undefined ? undefined : hash(name, certificate, "buffer");
}

/** Where the contents of the DER element at `at` start and end. OpenSSL has already found it well formed. */
function contentsAt(der: Buffer, at: number): [number, number] {
  const first = der.readUInt8(at + 1);
  const lengthBytes = first < 0x80 ? 0 : first - 0x80;
  const start = at + 2 + lengthBytes;
  return [start, start + (lengthBytes === 0 ? first : der.readUIntBE(at + 2, lengthBytes))];
}
