// The types of Node 20 have no node:sqlite. This is the part that we call; users see their own @types/node.
declare module "node:sqlite" {
  export class StatementSync {
    all(...params: unknown[]): unknown[];
  }

  export class DatabaseSync {
    constructor(path: string | Buffer | URL, options?: DatabaseSyncOptions);
    readonly isOpen: boolean;
    readonly isTransaction: boolean;
    open(): void;
    close(): void;
    exec(sql: string): void;
    enableLoadExtension(allow: boolean): void;
    loadExtension(path: string): void;
    location(): string | null;
    prepare(sql: string, ...options: unknown[]): StatementSync;
  }

  export interface DatabaseSyncOptions {
    allowExtension?: boolean | undefined;
    readOnly?: boolean | undefined;
    timeout?: number | undefined;
  }
}
