import type { Connection } from "../driver.js";
import type { Link } from "../transport/link.js";
import type { FastPath } from "./fast-path.js";

/** A handle's link. One to a scheduler in this process offers more than the broker's does. */
export interface HandleLink extends Link {
  readonly fastPath?: FastPath | undefined;
  /** See the engine's. A second connection would double what a file costs. */
  idleConnection?(flags: number): Connection | undefined;
}
