import type { Environment } from "../model/environment.js";
import { Document } from "../files/document.js";
import { readYaml } from "../files/yaml.js";
import type { Context } from "../model/model.js";
import {
  concatenate,
  numberOf,
  scalar,
  settle,
  textOf,
  traced,
  type Unknown,
  type Value,
  doubted,
  mapMembers,
} from "../model/value.js";
import { Program } from "./program.js";

/** YAML with Ruby in it, as in Rails' database.yml. */
export async function readErbYaml(source: Document | Unknown, env: Environment, context: Context) {
  if (!(source instanceof Document) || !source.text.includes("<%")) return readYaml(source, context.notes);
  // The template becomes a Ruby program with the same lines, which calls `emit` for each piece that it would print.
  const pieces = source.text.replace(/^[ \t]*#.*<%=.*%>.*$/gm, "").split(/(<%.*?%>)/s);
  const lineEnds = (text: string) => text.replace(/[^\n]/g, "");
  const ruby = pieces.map((piece, index) => {
    const [, mark, code] = /^<%([=#-]?)(.*?)-?%>$/s.exec(piece) ?? [];
    if (code === undefined || mark === "#") return `emit(${index});${lineEnds(piece)}`;
    return mark === "=" ? `emit(${index}, (${code}));` : `${code.replace(/\s#[^\n{]*$/, "")};`;
  });
  const program = await Program.open("ruby", context, { env });
  const result = program.evaluate(new Document(source.path, ruby.join(""), source.firstLine));
  if (result.kind === "unknown") return result;

  const emitted = new Map(
    program.calls.filter(({ name }) => name === "emit").map((call) => [numberOf(settle(call.args[0])), call]),
  );
  const doubtful = [...emitted].find(
    ([index, { branch }]) => branch && /pool|max_conn|concurrency/.test(pieces[index ?? 0] ?? ""),
  )?.[1];
  if (doubtful) return doubted(doubtful);
  const yaml = pieces.map((piece, index) => {
    if (!emitted.has(index) || piece.startsWith("<%#")) return lineEnds(piece);
    return piece.startsWith("<%=") ? `\uE002${index}\uE002${lineEnds(piece)}` : piece;
  });

  function fill(value: Value): Value {
    const parts = textOf(value)?.split("\uE002") ?? [];
    if (parts.length < 3) return mapMembers(value, fill);
    const filled = parts.flatMap((part, index) =>
      index % 2 === 1 ? settle(emitted.get(Number(part))?.args[1]) : part === "" ? [] : scalar(part),
    );
    return filled.length === 1 && filled[0] ? traced(filled[0], value.from) : concatenate(filled, value.from);
  }
  return fill(readYaml(new Document(source.path, yaml.join(""), source.firstLine), context.notes));
}
