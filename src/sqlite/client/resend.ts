/**
 * What becomes of a handle's calls when its broker is lost (C2). A call is sent again if it provably never ran: it never
 * left, the broker said goodbye, or it stores nothing. It is also sent again if its receipt will stop it from running
 * twice. Any other fails as "unknown".
 */
import { now } from "../../core/alarm.js";
import { aborted } from "../../core/errors.js";
import { isUpkeep, Type } from "../transport/frames.js";
import type { Link } from "../transport/link.js";
import { type Call, connectionLost, isStep } from "./call.js";

/** The first `delivered` frames of the lost link may have arrived. */
export function failUnrepeatable(
  calls: Iterable<Call>,
  delivered: number,
  file: string,
  fail: (call: Call, error: Error) => void,
): void {
  const begins: Call[] = [];
  for (const call of calls) {
    const mayHaveRun = call.sequence > 0 && call.sequence <= delivered;
    call.sequence = 0;
    call.inDoubt ||= mayHaveRun && call.type !== Type.begin && !isUpkeep(call) && !isStep(call);
    const isUnknown = call.inDoubt && call.resendUntil === 0;
    // A begin may have been refused unheard. It must not follow a later write that has no receipt to show it (C1).
    if (isUnknown) for (const begin of begins.splice(0)) fail(begin, connectionLost(file, "rolled-back"));
    if (isStep(call))
      fail(call, connectionLost(file, mayHaveRun && call.json === '"commit"' ? "unknown" : "rolled-back"));
    else if (call.type === Type.detach) fail(call, connectionLost(file, "not-started"));
    else if (isUnknown) fail(call, connectionLost(file, "unknown"));
    else if (call.signal?.aborted) fail(call, aborted(call.signal));
    else if (call.type === Type.begin) begins.push(call);
  }
}

/** False if the call is in doubt, and its receipt may be gone: it could then run a second time. */
export function resend(link: Link, call: Call): boolean {
  if (call.wait > 0) call.wait = Math.max(Math.ceil(call.deadline - now()), 1);
  const leftMs = call.resendUntil - Date.now();
  if (call.inDoubt && leftMs <= 0) return false;
  const header = call.inDoubt ? { ...call, wait: Math.min(call.wait || leftMs, leftMs) } : call;
  call.sequence = link.send(header, call.json, false);
  return true;
}
