/** SQLite has no type for dates. Programs store them as ISO 8601 text, or as numbers since 1970. */
import { type Type, Unfit } from "./model.js";
import type { Value } from "./source/snapshot.js";

export type EpochUnit = "seconds" | "milliseconds";

/** What numbers in columns of dates count, where that is known. */
export interface Epochs {
  /** By `table.column`. These hold whatever a number's size. */
  readonly columns: ReadonlyMap<string, EpochUnit>;
  /** For the other columns. A number whose size suggests the other unit stops the move. */
  readonly others: EpochUnit | undefined;
}

export const utcNote =
  "A time with no zone is taken to be in UTC, as it is by SQLite's own functions. If your program stores local times, " +
  "as Django does with USE_TZ off, they arrive shifted.";

const clock = String.raw`([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,18}))?)?`;
const moment = new RegExp(
  String.raw`^(\d{4})-(\d\d)-(\d\d)(?:[ T]${clock} ?(?:Z|UTC|([+-])([01]\d)(?::?([0-5]\d))?)?)?$`,
);
/** Most dates are in the move's own spelling already, on a day that every month has. */
const plainMoment = /^[1-9]\d{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8]) (?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d$/;
// Rails stores a time of day on 1 January 2000.
const timeOfDay = new RegExp(`^(?:2000-01-01 )?${clock}$`);

export function timeConverter(
  { kind, scale = 6 }: Type,
  epochs: Epochs,
  label: string,
  notes: Set<string>,
): (value: NonNullable<Value>) => string {
  const note = (text: string) => notes.add(`${label}: ${text}`);
  const given = epochs.columns.get(label);
  let unit = given ?? epochs.others;
  let hasNumbers = false;
  let hasOffsets = false;

  function checkUnit(number: number): void {
    const apparent = unitOf(number);
    unit ??= apparent;
    if (!unit)
      throw new Unfit(
        `is a number of unknown unit. If it counts from 1970, say --epoch ${label}=seconds, or =milliseconds`,
      );
    if (!hasNumbers) note(`numbers are read as ${unit} since 1970.`);
    hasNumbers = true;
    if (!apparent || apparent === unit) return;
    if (!given)
      throw new Unfit(
        `looks like ${apparent} since 1970, not ${unit}. Correct it, or give the one unit of its column with --epoch ${label}=UNIT`,
      );
    if (apparent === "seconds") note("some numbers look like seconds. As milliseconds, they fall in 1970.");
  }

  function fromNumber(number: number): string {
    if (number !== 0) checkUnit(number);
    const places = unit === "seconds" ? 6 : 3;
    if (!(Math.abs(number) < 1e15) || Number(number.toFixed(places)) !== number)
      throw new Unfit("is not a whole number of microseconds in the years 1 to 9999");
    const microseconds = BigInt(number.toFixed(places).replace(".", ""));
    const fraction = ((microseconds % 1_000_000n) + 1_000_000n) % 1_000_000n;
    const seconds = utcText(Number((microseconds - fraction) / 1000n));
    return seconds + fractionText(fraction.toString().padStart(6, "0"), scale);
  }

  function fromText(text: string): string {
    if (plainMoment.test(text)) return text;
    const match = moment.exec(text);
    if (!match) throw new Unfit("is not a date in ISO 8601's form, such as 2024-01-31 12:00:00");
    const [, year = "", month = "", day = "", hour = "00", minute = "00", second = "00", fraction, sign] =
      match;
    if (!isInCalendar(Number(year), Number(month), Number(day))) throw new Unfit("is not in the calendar");
    const local = `${year}-${month}-${day} ${hour}:${minute}:${second}`;
    const offset =
      sign === undefined ? 0 : (Number(match[9]) * 60 + Number(match[10] ?? 0)) * Number(`${sign}1`);
    if (offset === 0) return local + fractionText(fraction, scale);
    if (!hasOffsets) note("a time with an offset arrives as the same instant in UTC.");
    hasOffsets = true;
    return (
      utcText(Date.parse(`${local.replace(" ", "T")}Z`) - offset * 60_000) + fractionText(fraction, scale)
    );
  }

  return (value) => {
    if (typeof value === "object") throw new Unfit(`is a blob, not a ${kind}`);
    if (kind === "time") {
      const [, hour, minute = "", second = "00", fraction] = timeOfDay.exec(String(value)) ?? [];
      if (hour === undefined) throw new Unfit("is not a time of day, such as 12:00:00");
      return `${hour}:${minute}:${second}${fractionText(fraction, scale)}`;
    }
    const text = typeof value === "string" ? fromText(value) : fromNumber(Number(value));
    if (kind === "timestamp") return text;
    if (!text.endsWith(" 00:00:00")) throw new Unfit("has a time of day, which a DATE would lose");
    return text.slice(0, 10);
  };
}

/** Only a number that falls between 1973 and 2286 in one unit is taken to be in it. */
function unitOf(number: number): EpochUnit | undefined {
  if (number >= 1e8 && number < 1e10) return "seconds";
  return number >= 1e11 && number < 1e13 ? "milliseconds" : undefined;
}

function isInCalendar(year: number, month: number, day: number): boolean {
  const isLeap = year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0);
  const days = month === 2 ? (isLeap ? 29 : 28) : [4, 6, 9, 11].includes(month) ? 30 : 31;
  return year >= 1 && month >= 1 && month <= 12 && day >= 1 && day <= days;
}

function utcText(milliseconds: number): string {
  const date = new Date(milliseconds);
  const year = date.getUTCFullYear();
  if (!(year >= 1 && year <= 9999)) throw new Unfit("is outside the years 1 to 9999");
  return date.toISOString().slice(0, 19).replace("T", " ");
}

function fractionText(digits: string | undefined, scale: number): string {
  const needed = digits?.replace(/0+$/, "") ?? "";
  if (needed.length > scale) throw new Unfit(`has more than the column's ${scale} digits after the second`);
  return needed === "" ? "" : `.${needed}`;
}
