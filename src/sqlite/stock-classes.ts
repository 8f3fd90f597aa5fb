/** Links between a driver's class and its drop-in. They hold across copies of fairgate, so no class is gated twice. */
const stock = Symbol.for("fairgate.stock");
const gated = Symbol.for("fairgate.gated");

/** The driver's own class, whether or not `fairgate/register` has put a drop-in in its place. */
export function stockOf<T extends object>(Driver: T): T {
  return (Reflect.get(Driver, stock) as T | undefined) ?? Driver;
}

/** The one drop-in for a driver's class, made by `gate` if there is none yet. */
export function dropInFor<T extends object>(Driver: T, gate: (Stock: T) => T): T {
  const Stock = stockOf(Driver);
  if (!Object.hasOwn(Stock, gated)) {
    const value = Object.defineProperty(gate(Stock), stock, { value: Stock });
    Object.defineProperty(Stock, gated, { value });
  }
  return Reflect.get(Stock, gated) as T;
}
