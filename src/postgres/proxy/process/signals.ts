import { messageOf } from "../../../core/errors.js";
import type { Proxy } from "../proxy.js";

/** PgBouncer's signals, as of its version 1.23. A second SIGINT or SIGTERM does not wait. */
export function obeySignals(proxy: Proxy): void {
  const actions: Partial<Record<NodeJS.Signals, () => void>> = {
    SIGHUP: () => {
      proxy.reload();
    },
    SIGTERM: () => {
      proxy.shutDown(proxy.shutdown ? "now" : "clients");
    },
    SIGINT: () => {
      proxy.shutDown(proxy.shutdown ? "now" : "servers");
    },
    SIGQUIT: () => {
      proxy.shutDown("now");
    },
    // With no listener, Node would open its debugger.
    SIGUSR1: () => {
      proxy.beginPause();
    },
    SIGUSR2: () => {
      proxy.resume();
    },
  };
  for (const [signal, action] of Object.entries(actions)) {
    process.on(signal, () => {
      Promise.resolve()
        .then(action)
        .catch((error: unknown) => {
          proxy.pools.log(`${signal}: ${messageOf(error)}`);
        });
    });
  }
}
