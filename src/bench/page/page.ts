/** A report as one HTML file that needs no network. Every string in a `Page` is text, never markup. */
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { printable } from "../../core/text.js";
import { drawCharts } from "./script.js";
import { style } from "./style.js";

export interface Page {
  readonly title: string;
  /** Lines under the title: the load and the machine. */
  readonly about: readonly string[];
  readonly blocks: readonly Block[];
}

export type Block = Headlines | Chart | Table | Notes;

export interface Headlines {
  readonly kind: "headlines";
  readonly items: readonly { readonly label: string; readonly value: string; readonly note?: string }[];
}

export interface Axis {
  readonly label: string;
  /** A log scale leaves a gap at a value of 0 or less. */
  readonly scale: "linear" | "log";
  /** Follows each number, such as "ms". */
  readonly unit?: string;
  /** Where the ticks go and what they say, in place of round numbers. */
  readonly ticks?: readonly { readonly value: number; readonly label: string }[];
}

/** Charts that follow one another stand side by side where there is room. */
export interface Chart {
  readonly kind: "chart";
  readonly title: string;
  /** `values` rise. */
  readonly x: Axis & { readonly values: readonly number[] };
  readonly y: Axis;
  /** A value for each x, or null for a gap. Colours go by position, so keep one order in all charts. */
  readonly series: readonly { readonly label: string; readonly values: readonly (number | null)[] }[];
  /** Labelled vertical lines. */
  readonly marks?: readonly { readonly x: number; readonly label: string }[];
}

/** The first column names the row, and the others are aligned as numbers. */
export interface Table {
  readonly kind: "table";
  readonly title: string;
  readonly head: readonly string[];
  readonly rows: readonly (readonly string[])[];
  /** The index of a row to pick out. */
  readonly highlight?: number;
}

export interface Notes {
  readonly kind: "notes";
  readonly title: string;
  readonly lines: readonly string[];
}

const maxTextLength = 4000;

export function renderPage({ title, about, blocks }: Page): string {
  const css = plotLibrary("uPlot.min.css") + style;
  const script = plotLibrary("uPlot.iife.min.js") + drawCharts;
  // A second defence: even markup that slipped through could run nothing and fetch nothing.
  const policy = `default-src 'none'; style-src '${hash(css)}'; script-src '${hash(script)}'`;
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${policy}">
${element("title", title)}
<style>${css}</style>
<main>
<header>${element("h1", title)}${each("p", about)}</header>
${blocks.map(renderBlock).join("\n")}
</main>
<script>${script}</script>
</html>
`;
}

function renderBlock(block: Block): string {
  switch (block.kind) {
    case "headlines": {
      const items = block.items.map(
        ({ label, value, note = "" }) =>
          `<div>${element("dt", label)}<dd>${element("b", value)}${text(note)}</dd></div>`,
      );
      return `<dl>${items.join("")}</dl>`;
    }
    case "chart": {
      const data = escapeMarkup(JSON.stringify(block));
      return `<figure>${element("h2", block.title)}<div data-chart="${data}"></div></figure>`;
    }
    case "table": {
      const rows = block.rows.map(
        (row, index) => `<tr${index === block.highlight ? ' class="picked"' : ""}>${each("td", row)}</tr>`,
      );
      const table = `<thead><tr>${each("th", block.head)}</tr></thead><tbody>${rows.join("\n")}</tbody>`;
      return `<section>${element("h2", block.title)}<table>${table}</table></section>`;
    }
    case "notes":
      if (block.lines.length === 0) return "";
      return `<section>${element("h2", block.title)}<ul>${each("li", block.lines)}</ul></section>`;
  }
}

function each(tag: string, contents: readonly string[]): string {
  return contents.map((content) => element(tag, content)).join("");
}

function element(tag: string, content: string): string {
  return `<${tag}>${text(content)}</${tag}>`;
}

function text(content: string): string {
  return escapeMarkup(printable(content, maxTextLength));
}

function escapeMarkup(content: string): string {
  return content.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** The build copies the file beside this module. */
function plotLibrary(file: string): string {
  const copy = new URL(file, import.meta.url);
  return readFileSync(
    existsSync(copy) ? copy : createRequire(import.meta.url).resolve(`uplot/dist/${file}`),
    "utf8",
  );
}

/** A browser turns CRLF into LF before it takes the hash. */
function hash(source: string): string {
  return `sha256-${createHash("sha256").update(source.replace(/\r\n?/g, "\n")).digest("base64")}`;
}
