/** Reads a shell script for the programs that it leaves running: those in the background, and its last. */
import { type Command, parse, type SyntaxNode, type TestExpression, type Word } from "unbash";
import type { Environment } from "../model/environment.js";
import { Document } from "../files/document.js";
import type { Context } from "../model/model.js";
import { gapIn, isStated, scalar, textOf, unknown, type Value } from "../model/value.js";
import { expandArguments, expandWord, type Shell } from "./words.js";

export interface Launch {
  readonly argv: readonly Value[];
  readonly env: Environment;
}

interface Path {
  readonly env: Environment;
  /** The exported variables, and those that are not. */
  readonly variables: Environment;
  readonly args: readonly Value[];
  readonly background: readonly Launch[];
  readonly last?: Launch;
  readonly done?: boolean;
}

/** Commands that neither use a database nor start what does. */
const chores =
  /^(echo|printf|cd|set|unset|sleep|wait|trap|mkdir|ch(own|mod)|rm|cp|mv|ln|cat|ls|touch|tail|sed|awk|grep|tee|true|false|:|\[|test|u(limit|mask)|kill|nginx|crond?|service|redis-server|envsubst|nc|pg_isready|curl|read|return|add(user|group)|(user|group)(add|mod)|install)$/;

/** Commands that return at once, and leave their program running. */
const daemons =
  /\s(-D|--daemon(ize)?|--detach)(\s|$)|^\S*(pm2 start|forever start|celery .*multi|supervisord)\b/;

const maxPaths = 64;
const maxSteps = 50_000;

/** What runs at the end of each way through a script. There are several if it tests something that is unknown. */
export function launchesOf(
  text: string,
  literal: Shell["literal"],
  start: Launch,
  context: Context,
  open: (path: string) => Value | Document = (path) => unknown(`${path} is not followed`),
): Launch[][] {
  const { cores, notes } = context;
  const script = parse(text);
  const lost = (reason: Value): Launch[] => [{ argv: [reason], env: start.env }];
  const refuse = (offset: number, message: string) => [
    lost(notes.problem(literal("", offset).from[0] ?? "", message)),
  ];
  const [error] = script.errors ?? [];
  if (error) return refuse(error.pos, "is not a valid shell command");
  // To a shell this is a letter, so the words around it are not what they look like.
  const space = text.search(/^[^#\n"']*\u00A0/m);
  if (space >= 0) return refuse(space, "has a no-break space in a command");
  const functions = new Map<string, SyntaxNode>();
  const shell = ({ variables, args }: Path): Shell => ({ variables, args, cores, literal });
  let steps = 0;

  function sequence(nodes: readonly SyntaxNode[], from: Path): Path[] {
    let paths = [from];
    for (const node of nodes) {
      paths = paths.flatMap((path) => (path.done ? path : walk(node, path)));
      if (paths.length > 1) paths = [...new Map(paths.map((path) => [signature(path), path])).values()];
      if (paths.length > maxPaths) throw new RangeError();
    }
    return paths;
  }

  function choose(truth: boolean | undefined, yes: () => Path[], no: () => Path[]): Path[] {
    return [...(truth === false ? [] : yes()), ...(truth ? [] : no())];
  }

  function walk(node: SyntaxNode, path: Path): Path[] {
    if (++steps > maxSteps) throw new RangeError();
    switch (node.type) {
      case "Script":
      case "CompoundList":
        return sequence(node.commands, path);
      case "Statement":
        if (!node.background) return walk(node.command, path);
        return walk(node.command, { ...path, last: undefined }).map(({ background, last }) => ({
          ...path,
          background: [...background, ...(last ? [last] : [])],
        }));
      case "AndOr": {
        const [first, ...rest] = node.commands;
        if (!first || rest.length === 0) return first ? walk(first, path) : [path];
        const others = { ...node, commands: rest, operators: node.operators.slice(1) };
        const isAnd = node.operators[0] === "&&";
        // A command is taken to succeed.
        if (!isTest(first))
          return isAnd
            ? sequence([first, others], path)
            : sequence([first, ...rest.filter((_, index) => node.operators[index] === "&&")], path);
        const truth = holds(first, path);
        const skipped = { ...node, commands: rest.slice(1), operators: node.operators.slice(2) };
        return choose(
          truth === undefined ? truth : truth === isAnd,
          () => walk(others, path),
          () => (node.operators[1] === node.operators[0] ? [path] : walk(skipped, path)),
        );
      }
      case "Pipeline":
        return node.commands[0] ? walk(node.commands[0], path) : [path];
      case "If": {
        const [next, ...elif] = node.elif;
        const otherwise = next ? { ...node, clause: next.clause, then: next.then, elif } : node.else;
        return choose(
          holds(node.clause, path),
          () => walk(node.then, path),
          () => (otherwise ? walk(otherwise, path) : [path]),
        );
      }
      case "Case": {
        const subject = plain(expandWord(node.word, shell(path)));
        const matches = (pattern: string) =>
          subject === undefined ||
          (pattern.endsWith("*") ? subject.startsWith(pattern.slice(0, -1)) : subject === pattern);
        const arms = node.items.filter((item) => item.pattern.some((pattern) => matches(pattern.value)));
        return arms.length === 0
          ? [path]
          : arms.slice(0, subject === undefined ? undefined : 1).flatMap((arm) => walk(arm.body, path));
      }
      case "While":
      case "For": {
        // A loop that starts programs in the background starts an unknown number.
        const background = lost(unknown("a shell loop starts it", literal("", node.pos).from));
        const marked = (after: Path) =>
          after.background.length > path.background.length ? { ...after, background } : after;
        return [...walk(node.body, path).map(marked), ...(node.type === "While" ? [path] : [])];
      }
      case "Subshell":
      case "BraceGroup":
        return walk(node.body, path);
      case "Redirected":
        return walk(node.command, path);
      case "Function":
        functions.set(node.name.value, node.body);
        return [path];
      case "Command":
        return command(node, path);
      default:
        return [path];
    }
  }

  function wordsOf(node: Command, path: Path): Value[] {
    return [node.name, ...node.args].flatMap((word) =>
      word?.type === "Word" ? expandArguments(word, shell(path)) : [],
    );
  }

  function command(node: Command, path: Path): Path[] {
    const assigned = [...node.prefix, ...node.args].flatMap((item) =>
      item.type === "Assignment" && item.value.type === "Word"
        ? [[item.name, expandWord(item.value, shell(path))] as const]
        : [],
    );
    const argv = wordsOf(node, path);
    const [name = "", ...rest] = argv.map((word) => textOf(word) ?? "");
    if (name === ":") {
      const defaults = node.args
        .filter((word) => word.type === "Word")
        .map((word) => [/\$\{(\w+):?=/.exec(word.text)?.[1] ?? "", expandWord(word, shell(path))] as const);
      return [{ ...path, variables: path.variables.with(defaults) }];
    }
    if (!node.name || /^(export|readonly|local|declare)$/.test(name)) {
      const variables = path.variables.with(assigned);
      const exported = [...assigned.map(([key]) => key), ...rest].filter(
        (key) => name === "export" || isStated(path.env.stated(key)),
      );
      return [{ ...path, variables, env: path.env.with(exported.map((key) => [key, variables.read(key)])) }];
    }
    if (name === "exit") return (rest[0] ?? "0") === "0" || rest[0] === "" ? [{ ...path, done: true }] : [];
    if (name === "shift") return [{ ...path, args: path.args.slice(1) }];
    if (name === "set" && rest[0] === "--") return [{ ...path, args: argv.slice(2) }];
    if (name === "source" || name === ".") return source(rest[0] ?? "", path, node.pos);
    const body = functions.get(name);
    if (body)
      return walk(body, { ...path, args: argv.slice(1) }).map((after) => ({ ...after, args: path.args }));
    const launch = { argv: argv.slice(name === "exec" ? 1 : 0), env: path.env.with(assigned) };
    const done = name === "exec" && launch.argv.length > 0;
    if (launch.argv.length === 0 || chores.test(textOf(launch.argv[0])?.replace(/.*\//, "") ?? ""))
      return [{ ...path, done }];
    const line = launch.argv.map(textOf).join(" ");
    if (/^pm2 (logs|save|monit)/.test(line)) return [{ ...path, done }];
    if (daemons.test(line)) return [{ ...path, background: [...path.background, launch], done }];
    // The script before this command has ended, but not what it put in the background.
    const before = path.last?.argv.map(textOf).find((word) => /^(?!.*wait).*\.sh$/.test(word ?? ""));
    const file = before && open(before);
    const left = path.last && file instanceof Document && /\s&[ \t]*$/m.test(file.text) ? [path.last] : [];
    return [{ ...path, background: [...path.background, ...left], last: launch, done }];
  }

  /** A file that is not here may set any variable, unless it only chooses a runtime. */
  function source(name: string, path: Path, offset: number): Path[] {
    if (/(activate|[nr]vm(\.sh)?|bashrc|profile)$/.test(name)) return [path];
    const [file, outer] = [open(name), literal];
    if (!(file instanceof Document) || parse(file.text).errors?.length) {
      const hidden = unknown("its script sources a file that was not read", literal("", offset).from);
      return [{ ...path, env: path.env.withHidden(hidden), variables: path.variables.withHidden(hidden) }];
    }
    literal = (piece, at) => scalar(piece, [file.placeAt(at)]);
    const paths = walk(parse(file.text), path);
    literal = outer;
    return paths.map((after) => ({ ...after, env: after.variables }));
  }

  function holds(node: SyntaxNode | TestExpression | undefined, path: Path): boolean | undefined {
    const word = (part: Word) => plain(expandWord(part, shell(path)));
    const truthOf = (part: SyntaxNode | TestExpression) => holds(part, path);
    if (node?.type === "CompoundList") return holds(node.commands.at(-1)?.command, path);
    if (node?.type === "AndOr") return logical(node.operators[0], node.commands.map(truthOf));
    if (node?.type === "TestCommand") return truthOf(node.expression);
    if (node?.type === "TestLogical") return logical(node.operator, node.operands.map(truthOf));
    if (node?.type === "TestUnary") return compare([node.operator, word(node.operand)]);
    if (node?.type === "TestBinary" && !node.right.text.includes("*"))
      return compare([word(node.left), node.operator, word(node.right)]);
    if (node?.type !== "Command" || !isTest(node)) return undefined;
    const words = wordsOf(node, path).slice(1, node.name?.value === "[" ? -1 : undefined);
    return compare(words.map(plain));
  }

  try {
    const paths = walk(script, { env: start.env, variables: start.env, args: start.argv, background: [] });
    // Every path failed a check that production must pass, so a variable is missing from the files.
    const early = unknown(
      "its script exits early with the variables that the files give",
      literal("", 0).from,
    );
    if (paths.length === 0) return [lost(early)];
    return paths.map(({ background, last }) => [...background, ...(last ? [last] : [])]);
  } catch (thrown) {
    if (thrown instanceof RangeError) return refuse(0, "has too many branches to follow");
    throw thrown;
  }
}

function isTest(node: SyntaxNode): boolean {
  return (
    node.type === "TestCommand" || (node.type === "Command" && /^(\[|test)$/.test(node.name?.value ?? ""))
  );
}

function plain(value: Value): string | undefined {
  return value.kind === "nothing" ? "" : gapIn(value) ? undefined : textOf(value);
}

function logical(operator: string | undefined, truths: (boolean | undefined)[]): boolean | undefined {
  const decisive = operator === "||";
  return truths.includes(decisive) ? decisive : truths.includes(undefined) ? undefined : !decisive;
}

function compare(words: (string | undefined)[]): boolean | undefined {
  const [a, b, c] = words;
  if (words.includes(undefined)) return undefined;
  if (words.length === 1) return a !== "";
  if (words.length === 2) return a === "-z" || a === "-n" ? (b === "") === (a === "-z") : undefined;
  return words.length === 3 && /^(==?|!=|-eq|-ne)$/.test(b ?? "")
    ? (a === c) === /^(=|-eq)/.test(b ?? "")
    : undefined;
}

function signature({ variables, background, last, done }: Path): string {
  const commands = [...background, last].map((launch) => launch?.argv.map(textOf));
  const values = variables.all().map(([name, value]) => [name, textOf(value)]);
  return JSON.stringify([values, variables.hidden?.why, commands, done]);
}
