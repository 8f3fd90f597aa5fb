import { type ArithmeticExpression, parse, type Word, type WordPart } from "unbash";
import { operate } from "../code/operators.js";
import type { Environment } from "../model/environment.js";
import { substitute } from "../files/interpolate.js";
import {
  concatenate,
  gapIn,
  hole,
  nothing,
  scalar,
  textOf,
  traced,
  unknown,
  type Value,
} from "../model/value.js";
import { toNumber } from "../code/conversions.js";

/** The strings of a JSON list, as in a Dockerfile's exec form. */
export function parseWords(text: string): string[] | undefined {
  try {
    const words: unknown = JSON.parse(text);
    return Array.isArray(words) ? words.map(String) : undefined;
  } catch {
    return undefined;
  }
}

export function inShell(script: Value): Value[] {
  return [scalar("sh", script.from), scalar("-c", script.from), script];
}

/** A piece of a command line, which keeps the line's place and its reason for any hole. */
export function pieceOf(line: Value, text: string): Value {
  return text === hole
    ? unknown(gapIn(line) ?? "", line.from)
    : { ...scalar(text, line.from), gap: gapIn(line) };
}

/** A command line split as Compose splits it: quotes count, and nothing is expanded. */
export function splitWords(line: Value): Value[] {
  const text = textOf(line);
  if (text === undefined) return [line];
  const words = text.match(/(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|[^\s\\])+/gs) ?? [];
  const quoted = /"((?:[^"\\]|\\.)*)"|'([^']*)'|\\(.)/gs;
  const bare = (_: string, double?: string, single?: string, escaped?: string) =>
    double?.replace(/\\(["\\])/g, "$1") ?? single ?? escaped ?? "";
  return words.filter((word) => word !== "\\\n").map((word) => pieceOf(line, word.replace(quoted, bare)));
}

/** What a shell knows when it expands a word. */
export interface Shell {
  readonly variables: Environment;
  readonly args: readonly Value[];
  readonly cores: Value;
  /** A piece of the script's own text, with its place. */
  readonly literal: (text: string, offset: number) => Value;
}

function parameter(name: string, { variables, args }: Shell): Value {
  if (name === "#") return scalar(args.length);
  if (name === "@" || name === "*")
    return concatenate(args.flatMap((arg, index) => (index > 0 ? [scalar(" "), arg] : arg)));
  return /^\d+$/.test(name) ? (args[Number(name) - 1] ?? nothing) : variables.read(name);
}

export function expandWord(word: Word, shell: Shell): Value {
  const expand = (part: WordPart): Value[] => {
    switch (part.type) {
      case "DoubleQuoted":
      case "LocaleString":
        return part.parts.flatMap(expand);
      case "SimpleExpansion":
        return [parameter(part.text.slice(1), shell)];
      case "ParameterExpansion": {
        const [value, { operation }] = [parameter(part.parameter, shell), part];
        if (operation?.type === "Default")
          return [substitute(value, operation.operator, () => expandWord(operation.operand, shell))];
        return [operation || part.prefix ? unknown("the shell computes it") : value];
      }
      case "ArithmeticExpansion":
        return [arithmetic(part.expression, shell)];
      case "CommandExpansion":
        return [output(part.text, shell)];
      default:
        return [shell.literal("value" in part ? part.value : part.text, part.pos)];
    }
  };
  const parts = word.parts?.flatMap(expand) ?? [shell.literal(word.value, word.pos)];
  const { from } = shell.literal("", word.pos);
  return parts.length === 1 && parts[0] ? traced(parts[0], from) : concatenate(parts, from);
}

/** A word as arguments. Without quotes, a variable may hold several. */
export function expandArguments(word: Word, shell: Shell): Value[] {
  if (/^"?\$\{?[@*]\}?"?$/.test(word.text)) return [...shell.args];
  const value = expandWord(word, shell);
  return /^\$/.test(word.text) && /\s/.test(textOf(value) ?? "") ? splitWords(value) : [value];
}

function output(command: string, { cores }: Shell): Value {
  const counts =
    /^(\$\(|`)\s*(nproc( --all)?|getconf _NPROCESSORS_ONLN|grep -c \W*processor\W* \/proc\/cpuinfo)\s*[)`]$/;
  return counts.test(command) ? cores : unknown("it is the output of a command");
}

function arithmetic(expression: ArithmeticExpression | undefined, shell: Shell): Value {
  switch (expression?.type) {
    case "ArithmeticBinary": {
      const [left, right] = [arithmetic(expression.left, shell), arithmetic(expression.right, shell)];
      return operate(expression.operator === "/" ? "//" : expression.operator, left, right, "python");
    }
    case "ArithmeticGroup":
      return arithmetic(expression.expression, shell);
    case "ArithmeticCommandExpansion":
      return output(expression.text, shell);
    case "ArithmeticWord": {
      const command = parse(expression.value.replace(/^(?=[A-Za-z_])/, "$")).commands[0]?.command;
      if (command?.type !== "Command" || !command.name) return unknown("the shell computes it");
      return toNumber(expandWord(command.name, { ...shell, literal: (text) => scalar(text) }));
    }
    default:
      return unknown("the shell computes it");
  }
}

/** The value of the last of these flags: `--name value`, `--name=value` or `-nvalue`. */
export function flag(argv: readonly Value[], ...names: string[]): Value {
  for (let index = argv.length - 1; index >= 0; index--) {
    const word = argv[index] ?? nothing;
    const text = textOf(word) ?? "";
    for (const name of names) {
      if (text === name) return argv[index + 1] ?? unknown(`${name} has no value`, word.from);
      if (text.startsWith(`${name}=`)) return pieceOf(word, text.slice(name.length + 1));
      if (name.length === 2 && text.startsWith(name) && /^[\d\uE000]/.test(text.slice(2)))
        return pieceOf(word, text.slice(2));
    }
  }
  return nothing;
}
