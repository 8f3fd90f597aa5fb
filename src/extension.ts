import { libraryPath } from "./sqlite/native.js";

/** The file to give to any SQLite driver's `loadExtension`. That connection then takes turns. */
export const extensionPath: string = libraryPath();
