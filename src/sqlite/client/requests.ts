/** Statements into requests, and answers into results. */
import { mapBatch } from "../../core/calls.js";
import type { BatchResult, Row, RunResult } from "../../core/database.js";
import type { CallSettings } from "../../core/options.js";
import { boundedJson } from "../transport/failures.js";
import { Flag, Type } from "../transport/frames.js";
import type { WireResult, WireStatement } from "../transport/messages.js";
import { decodeResult, encodeParams } from "../transport/values.js";
import type { OpenTransaction } from "./call.js";

export interface Request<T> {
  type: number;
  flags: number;
  json: string;
  waitMs: number;
  runMs: number;
  signal: AbortSignal | undefined;
  decode: (body: never) => T;
  /** For a step, its transaction. */
  transaction?: OpenTransaction;
  /** It asks after a write that may have been stored. */
  inDoubt?: boolean;
}

/** Which rows a call wants, and how it presents its results. */
export interface Shape<T> {
  readonly flag: number;
  readonly decode: (results: WireResult[]) => T;
}

const noResult: WireResult = [0, null];

function runResultOf(result: WireResult): RunResult {
  const rowid = result[1];
  return {
    changes: result[0],
    lastInsertRowid: rowid === null ? undefined : (decodeResult(rowid) as number | bigint),
  };
}

function rowsOf([, , columns = [], rows = []]: WireResult): Row[] {
  return rows.map((values) =>
    Object.fromEntries(columns.map((name, index) => [name, decodeResult(values[index] ?? null)])),
  );
}

export const asRun: Shape<RunResult> = { flag: 0, decode: (results) => runResultOf(results[0] ?? noResult) };
export const asGet: Shape<Row | undefined> = {
  flag: Flag.firstRow,
  decode: (results) => rowsOf(results[0] ?? noResult)[0],
};
export const asAll: Shape<Row[]> = {
  flag: Flag.allRows,
  decode: (results) => rowsOf(results[0] ?? noResult),
};
export const asBatch: Shape<BatchResult[]> = {
  flag: Flag.allRows,
  decode: (results) => results.map((result) => ({ ...runResultOf(result), rows: rowsOf(result) })),
};

export function encodeBatch(statements: unknown): WireStatement[] {
  return mapBatch(statements, ({ sql, params, expectChanges }): WireStatement =>
    expectChanges === undefined ? [sql, encodeParams(params)] : [sql, encodeParams(params), expectChanges],
  );
}

export function requestOf<T>(
  type: number,
  flags: number,
  body: unknown,
  call: CallSettings,
  decode: (body: never) => T,
): Request<T> {
  return {
    type,
    flags,
    json: body === undefined ? "" : boundedJson("request", body),
    waitMs: call.acquireTimeoutMs,
    runMs: type === Type.begin ? call.idleInTransactionTimeoutMs : call.statementTimeoutMs,
    signal: call.signal,
    decode,
  };
}

export const unchanged = <T>(body: T): T => body;
