import { chmodSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { shellWord } from "../../dist/doctor/sqlite/evidence.js";
import { skipLoudly } from "../support/privileges.js";
import { start } from "../support/processes.js";
import { driver, folderWith, launchers, node, python, rowsOf, writer } from "./launchers.js";

describe.each(launchers)("$name's launcher", ({ run, words }) => {
  const launch = words.map(shellWord).join(" ");

  test("leaves the arguments, input, output and status alone", async () => {
    const script = 'cat; printf "<%s>" "$@"; echo oops >&2; exit 7';
    const program = run(["sh", "-c", script, "sh", "--quiet", "--", "a b", ""]);
    program.child.stdin.end("in");
    expect(await program.ended).toMatchObject({
      status: 7,
      stdout: "in<--quiet><--><a b><>",
      stderr: "oops\n",
    });
  });

  test("passes on arguments and variables that are not UTF-8", async () => {
    const script = `export ODD=$'\\xff\\n'; ${launch} sh -c 'printf "%s" "$1$ODD" | od -An -tx1' sh $'caf\\xe9\\n'`;
    expect(await start("bash", ["-c", script]).output()).toBe("63 61 66 e9 0a ff 0a");
  });

  test("passes signals on, and dies of the one that kills the command", async () => {
    const program = run([
      "bash",
      "-c",
      "trap 'echo got' USR1 HUP; echo ready; while :; do read -t 0.05; done",
    ]);
    await program.line();
    for (const signal of ["SIGUSR1", "SIGHUP"] as const) {
      program.child.kill(signal);
      expect(await program.line()).toBe("got");
    }
    program.child.kill("SIGTERM");
    expect(await program.ended).toMatchObject({ signal: "SIGTERM", stderr: "" });
  });

  test("under nohup, lets the command outlive a hang-up", async () => {
    // This is the stdin that nohup gives in place of a terminal.
    const script = `nohup ${launch} sh -c 'kill -HUP $PPID $$; echo alive' 0>/dev/null`;
    expect(await start("sh", ["-c", script]).ended).toMatchObject({ status: 0, stdout: "alive\n" });
  });

  test("leaves no core of its own in place of the command's", async (context) => {
    if (!/^core\b/.test(readFileSync("/proc/sys/kernel/core_pattern", "utf8")))
      skipLoudly(context, "this system does not put a core in the working folder");
    const cwd = folderWith();
    const script = `ulimit -c 64; exec ${launch} sh -c 'ulimit -c 0; kill -ABRT $$'`;
    expect(await start("sh", ["-c", script], { cwd }).ended).toMatchObject({ signal: "SIGABRT" });
    expect(readdirSync(cwd)).toEqual([]);
  });

  test("runs a script that has no #! line, as a shell does", async () => {
    const cwd = folderWith({ script: 'echo "ran $1"' });
    chmodSync(join(cwd, "script"), 0o755);
    expect(await run(["./script", "it"], { cwd }).output()).toBe("ran it");
  });

  test("passes on the descriptors that it was given", async () => {
    const script = `${launch} bash -c 'cat <&3; cat <&4; cat <&200; echo gone >&5 && ls /proc/self/fd/6' \
      3<given 4< <(echo pipe) 5>/dev/null 200<given 2>&1`;
    const { stdout } = await start("bash", ["-c", script], { cwd: folderWith({ given: "file\n" }) }).ended;
    expect(stdout).toMatch(/^file\npipe\nfile\nls: .*No such file.*\n$/);
  });

  test("passes on make's job server", async () => {
    // Each job ends only once the other has begun.
    const Makefile = `all:\n\t+@./launch $(MAKE) -s a b\na:\n\techo met >fifo\nb:\n\ttimeout 30 cat fifo`;
    const cwd = folderWith({ Makefile, launch: `#!/bin/sh\nexec ${launch} "$@"` });
    const program = start("sh", ["-c", "chmod +x launch; mkfifo fifo; timeout 30 make -j2"], { cwd });
    expect(await program.ended).toMatchObject({ status: 0, stdout: "met\n", stderr: "" });
  });

  test("nests in either launcher, and a write takes one turn", async () => {
    const inner = launchers.map((each) => each.words.map(shellWord).join(" "));
    const script = inner
      .map((each, at) => `${each} ${writer("full")} a.db 'CREATE TABLE t${at} (v)'`)
      .join(";");
    const { status, stderr } = await run(["--summary", "sh", "-c", script], { cwd: folderWith() }).ended;
    expect([status, rowsOf(stderr)]).toEqual([0, ["full-writer full 2 0 0%"]]);
  });

  test("reaches a daemon that clears its environment and descriptors, with its flags", async () => {
    const cwd = folderWith();
    const script = `for name in in out; do ${writer("full")} "$PWD/$name.db" "SELECT fairgate_gated()"; done`;
    const { stdout } = await run(["--except", "./out.db", "sh", "-c", script], { cwd, env: { DAEMON: "1" } })
      .ended;
    expect(stdout).toBe("NULL\nno such function: fairgate_gated\n");
  });

  test("reaches python -E, and a Node that has dropped NODE_OPTIONS", async () => {
    const script = `
      ${python} -Ec 'import sqlite3; sqlite3.connect("a.db").execute("CREATE TABLE a (v)")'
      NODE_OPTIONS= ${node} -e '${driver}("a.db").exec("CREATE TABLE b (v)")'`;
    const { stderr } = await run(["--summary", "sh", "-c", script], { cwd: folderWith() }).ended;
    expect(rowsOf(stderr)).toEqual([expect.stringMatching(/^node (order|full) 1 0/), "python3 full 1 0 0%"]);
  });
});
