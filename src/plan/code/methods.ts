import {
  type Call,
  firstStated,
  get,
  itemsOf,
  nothing,
  scalar,
  settle,
  textOf,
  unknown,
  type Value,
} from "../model/value.js";
import { contains, format } from "./operators.js";
import type { Language } from "./syntax.js";
import { copy, numeric, orElse, spread, toNumber } from "./conversions.js";

type Arguments = Pick<Call, "args" | "named">;

/** The result of a method of a text, a number, a list or a table, if we understand it. */
export function callMethod(receiver: Value, method: string, { args, named }: Arguments, language: Language) {
  const [first, second] = [settle(args[0]), settle(args[1])];
  const [text, argument] = [textOf(receiver), textOf(first)];
  const answer = (truth: boolean | undefined) =>
    truth === undefined ? unknown("it is computed") : scalar(truth);
  if (/^(include\?|includes|key\?|has_key\?)$/.test(method))
    return answer(contains(receiver, first, language));
  if (receiver.kind === "table") {
    if (method === "update") return spread(spread(receiver, first), named);
    if (method === "copy") return copy(receiver);
    if (argument === undefined || !/^(get|fetch|getOrDefault|setdefault|pop)$/.test(method)) return undefined;
    const value = orElse(get(receiver, argument), firstStated(second, get(named, "default")));
    if (method === "setdefault") receiver.entries.set(argument, value);
    return value;
  }
  if (receiver.kind === "list")
    return method === "max" || method === "min"
      ? numeric(itemsOf(receiver), (...numbers) => Math[method](...numbers))
      : undefined;
  if (method === "to_i" && receiver.kind === "nothing") return scalar(0, receiver.from);
  if (/^(to_i|toInt(OrNull)?|to_f)$/.test(method)) return toNumber(receiver);
  if (
    /^(to_s|to_json|toString|trim|strip|freeze|unicode_string|get_secret_value|render_as_string)$/.test(
      method,
    )
  )
    return receiver;
  if (method === "presence") return text === "" ? nothing : receiver;
  if (/^(present|blank|nil|empty)\?$/.test(method))
    return scalar((method === "nil?" ? text === undefined : !text) !== (method === "present?"));
  if (receiver.kind !== "scalar" || text === undefined)
    return receiver.kind === "nothing" ? receiver : undefined;
  if (/^(production|development|test|staging)\?$/.test(method)) return scalar(`${text}?` === method);
  if (/^(lower|toLowerCase|downcase)$/.test(method)) return { ...receiver, value: text.toLowerCase() };
  if (method === "isdigit") return scalar(/^\d+$/.test(text));
  if (method === "format" && !/\{\w/.test(text)) return format(receiver, /\{\}/, args.map(settle));
  if (argument === undefined) return undefined;
  if (/^starts[wW]ith$/.test(method)) return scalar(text.startsWith(argument));
  const replacement = textOf(second);
  return method === "replace" && replacement !== undefined
    ? { ...receiver, value: text.replace(argument, () => replacement) }
    : undefined;
}
