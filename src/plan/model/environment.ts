import { firstStated, nothing, type Nothing, scalar, type Unknown, type Value } from "./value.js";

/** Variables that choose a configuration. Where no file sets one, the plan is for production. */
const stages = /^(NODE|RAILS|RACK|APP|FLASK|DJANGO)_ENV$|^(ASPNETCORE_|DOTNET_)?ENVIRONMENT$/;

type Variables = Iterable<readonly [string, Value]>;

/** A process's environment, as far as the files tell. */
export class Environment {
  constructor(
    private readonly variables: ReadonlyMap<string, Value> = new Map(),
    /** What an image or a dotenv file supplies where nothing else does. */
    private readonly defaults: ReadonlyMap<string, Value> = new Map(),
    /** A whole Secret, ConfigMap or env file that is not in the folder, and so may set anything. */
    readonly hidden?: Unknown,
  ) {}

  with(variables: Variables): Environment {
    return new Environment(new Map([...this.variables, ...variables]), this.defaults, this.hidden);
  }

  withDefaults(variables: Variables): Environment {
    return new Environment(this.variables, new Map([...variables, ...this.defaults]), this.hidden);
  }

  withHidden(source: Unknown): Environment {
    return new Environment(this.variables, this.defaults, source);
  }

  /** A variable that the project's own files ask for. */
  read(name: string): Value {
    const value = this.variables.get(name);
    if (value?.kind === "scalar") return { ...value, value: String(value.value) };
    if (value) return value.kind === "unknown" ? { ...value, isText: true } : value;
    if (stages.test(name)) return this.defaults.get(name) ?? scalar("production");
    if (this.hidden) return { ...this.hidden, isText: true, why: `${this.hidden.why}, and may set ${name}` };
    return this.defaults.get(name) ?? unset(name);
  }

  /** The first of these variables that a file sets. A library would honour it, though the project never asks. */
  stated(...names: string[]): Value {
    return firstStated(
      ...names.map((name) => this.variables.get(name) ?? this.defaults.get(name) ?? nothing),
    );
  }

  /** As `stated`, for a variable so widely used that what is not in the folder may well set it. */
  usual(name: string): Value {
    return this.hidden ? this.read(name) : this.stated(name);
  }

  all(): [string, Value][] {
    return [...new Map([...this.defaults, ...this.variables])];
  }
}

export function unset(name: string): Nothing {
  return { kind: "nothing", unset: name, from: [] };
}
