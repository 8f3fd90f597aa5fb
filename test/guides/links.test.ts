import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { root } from "../support/processes.js";

const pagesIn = (folder: string) =>
  readdirSync(join(root, folder), { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(".md"))
    .map((name) => join(folder, name));

const proseOf = (page: string) => readFileSync(join(root, page), "utf8").replace(/^ *```.*?^ *```$/gms, "");

/** As GitHub makes them: a heading that is repeated gets a number. */
function anchorsIn(page: string) {
  const anchors = new Set<string>();
  for (const [, heading] of proseOf(page).matchAll(/^#+ (.*)$/gm)) {
    const slug = heading
      .toLowerCase()
      .replace(/\]\(.*?\)|[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-");
    let anchor = slug;
    for (let n = 1; anchors.has(anchor); n++) anchor = `${slug}-${n}`;
    anchors.add(anchor);
  }
  return anchors;
}

function linksIn(page: string) {
  return [
    ...proseOf(page)
      .replace(/`[^`]*`/g, "")
      .matchAll(/\]\((?![a-z]+:)([^)#]*)(?:#([^)]*))?\)/g),
  ].map(([, path, anchor]) => ({ page, target: path ? join(dirname(page), path) : page, anchor }));
}

test("every relative link leads to a file, and every anchor to a heading", () => {
  const links = ["README.md", ...pagesIn("docs"), ...pagesIn("examples")].flatMap(linksIn);
  expect(links.length).toBeGreaterThan(100);
  const broken = links.filter(
    ({ target, anchor }) =>
      !existsSync(join(root, target)) || (anchor !== undefined && !anchorsIn(target).has(anchor)),
  );
  expect(broken).toEqual([]);
});

test("the README links to every page of the manual", () => {
  const linked = linksIn("README.md").map(({ target }) => target);
  expect(pagesIn("docs").filter((page) => !linked.includes(page))).toEqual([]);
});
