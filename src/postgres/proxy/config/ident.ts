/** `auth_ident_file`: as which users a system user, or the holder of a certificate, may log in. */
import { printable } from "../../../core/text.js";
import { fieldsOf, unquoted } from "./hba-fields.js";
import { ConfigError, linesOf } from "./source.js";

/** With no `user`, the line says `all`. */
export type IdentMap = readonly { readonly identity: string; readonly user: string | undefined }[];

export function parseIdent(text: string, file: string): Map<string, IdentMap> {
  const maps = new Map<string, IdentMap[number][]>();
  for (const [line, place] of linesOf(text, file)) {
    const fields = fieldsOf(line, place);
    if (fields.length === 0) continue;
    const [name = "", identity = "", user = ""] = fields.flat();
    if (fields.length !== 3 || fields.flat().length !== 3) {
      throw new ConfigError(place, "expected a map's name, a system user and a database user");
    }
    const pattern = [identity, user].find((each) => /^[/+@]/.test(each));
    if (pattern !== undefined) {
      throw new ConfigError(place, `${printable(pattern, 40)}: groups, files and patterns are not supported`);
    }
    const map = maps.get(unquoted(name)) ?? [];
    map.push({ identity: unquoted(identity), user: user === "all" ? undefined : unquoted(user) });
    maps.set(unquoted(name), map);
  }
  return maps;
}

/** Whether somebody who has been shown to be `identity` may log in as `user`. With no map, the two must be the same. */
export function mayBe(map: IdentMap | undefined, identity: string, user: string): boolean {
  return map?.some((line) => line.identity === identity && (line.user ?? user) === user) ?? identity === user;
}
