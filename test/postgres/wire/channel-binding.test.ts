import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { expect, test } from "vitest";
import { endPointOf } from "../../../src/postgres/wire/channel-binding.js";
import { scratchFolder } from "../../support/scratch.js";

test.each([
  ["rsa:1024 -sha1", "sha256"],
  ["rsa:1024 -sha256", "sha256"],
  ["rsa:1024 -sha512", "sha512"],
  ["rsa:1024 -sha256 -sigopt rsa_padding_mode:pss", "sha256"],
  ["rsa:1024 -sha384 -sigopt rsa_padding_mode:pss", "sha384"],
  ["ec -pkeyopt ec_paramgen_curve:prime256v1 -sha224", "sha224"],
  ["ed25519", undefined],
])("a certificate signed with %s is bound by %s", (key, name) => {
  const args = `req -x509 -nodes -subj /CN=db -keyout key -outform DER -newkey ${key}`.split(" ");
  const certificate = execFileSync("openssl", args, { cwd: scratchFolder(), stdio: "pipe" });
  expect(endPointOf(certificate)).toEqual(name && hash(name, certificate, "buffer"));
});
