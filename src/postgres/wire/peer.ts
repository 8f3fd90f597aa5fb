/** Who is at the other end of a Unix socket. The kernel says, so it cannot be forged. */
import { systemCallsFor, systemCallsOrNone } from "../../core/native-library.js";
import { descriptorOf } from "./handles.js";
import type { Link } from "./link.js";

/** False too if there is no native library to tell. */
export function isSameUser(link: Link): boolean {
  const uid = systemCallsOrNone()?.peerUid(descriptorOf(link.socket));
  return uid !== undefined && uid === process.geteuid?.();
}

/** Undefined if the system has no name for that user. `feature` is what needs to know. */
export function peerName(link: Link, feature: string): string | undefined {
  const system = systemCallsFor(feature);
  const uid = system.peerUid(descriptorOf(link.socket));
  return uid === undefined ? undefined : system.userName(uid);
}
