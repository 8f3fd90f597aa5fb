import { createInterface } from "node:readline";

export async function answerWith(run) {
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      for (const sql of line.split(";")) await run(sql);
      console.log("ok");
    } catch (error) {
      console.log(error.message);
    }
  }
}
