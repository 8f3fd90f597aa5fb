import { chooseFolder } from "../dist/bench/sqlite/setup/disk.js";
import { createScratch } from "../dist/bench/sqlite/setup/scratch.js";

/** Runs `work` with a scratch folder on a real disk, and clears away its files, processes and brokers. */
export async function inScratch(work) {
  const scratch = await createScratch(chooseFolder(undefined, undefined));
  try {
    return await work(scratch);
  } finally {
    await scratch.dispose();
  }
}
