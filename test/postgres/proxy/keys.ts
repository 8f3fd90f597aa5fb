import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

export type KeyPair = ReturnType<typeof keyPair>;

interface Wishes {
  commonName?: string;
  /** It is self-signed without. */
  issuer?: { keyFile: string; certFile: string };
  /** More arguments for `openssl req`. */
  more?: string[];
}

/** Writes NAME.key and NAME.crt into `folder`. */
export function keyPair(
  folder: string,
  name = "tls",
  { commonName = "localhost", issuer, more = [] }: Wishes = {},
) {
  const [keyFile, certFile] = [join(folder, `${name}.key`), join(folder, `${name}.crt`)];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes".split(" ");
  const signer = issuer ? ["-CA", issuer.certFile, "-CAkey", issuer.keyFile] : [];
  const files = ["-keyout", keyFile, "-out", certFile];
  execFileSync("openssl", [...request, "-subj", `/CN=${commonName}`, ...signer, ...more, ...files], {
    stdio: "ignore",
  });
  return { keyFile, certFile, key: readFileSync(keyFile, "utf8"), cert: readFileSync(certFile, "utf8") };
}
