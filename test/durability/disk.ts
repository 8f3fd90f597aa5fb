// One file, as the page cache and the disk have it. A change is surely on the disk once an fsync that began
// after it has succeeded. Until then a power cut keeps or loses each of its sectors.
//
// A failed fsync leaves its pages clean and unwritten, as on Linux. Such a page reaches the disk only if
// something is written to it again, and then all of it does.
const sectorBytes = 512;
const pageBytes = 4096;

/** With no `bytes`, it truncates the file at `offset`. */
export type Change = { at: number; pid: number; offset: number; bytes?: Buffer };

class Image {
  private room = Buffer.alloc(0);
  private size = 0;

  constructor(bytes?: Buffer) {
    this.apply(0, bytes);
  }

  get bytes() {
    return this.room.subarray(0, this.size);
  }

  apply(offset: number, bytes?: Buffer) {
    const end = offset + (bytes?.length ?? 0);
    if (end > this.room.length) this.room = Buffer.concat([this.bytes], 2 * end);
    if (bytes) bytes.copy(this.room, offset);
    else this.room.fill(0, end);
    this.size = bytes ? Math.max(this.size, end) : end;
  }
}

export class DiskFile {
  unsynced: Change[] = [];
  private readonly cache: Image;
  private readonly disk: Image;
  private readonly abandonedPages = new Set<number>();

  constructor(bytes?: Buffer) {
    this.cache = new Image(bytes);
    this.disk = new Image(bytes);
  }

  get cached() {
    return this.cache.bytes;
  }

  change(change: Change) {
    this.cache.apply(change.offset, change.bytes);
    this.unsynced.push(change);
    for (const offset of pagesOf(change)) {
      if (!this.abandonedPages.delete(offset)) continue;
      const bytes = Buffer.from(this.cached.subarray(offset, offset + pageBytes));
      this.unsynced.push({ ...change, offset, bytes });
    }
  }

  sync(beganAt: number) {
    for (const { at, offset, bytes } of this.unsynced) if (at < beganAt) this.disk.apply(offset, bytes);
    this.unsynced = this.unsynced.filter(({ at }) => at > beganAt);
  }

  failSync() {
    for (const page of this.unsynced.flatMap(pagesOf)) this.abandonedPages.add(page);
    this.unsynced = this.unsynced.filter(({ bytes }) => !bytes);
  }

  afterPowerCut(survives: () => boolean) {
    const image = new Image(this.disk.bytes);
    for (const { offset, bytes } of this.unsynced) {
      if (!bytes && survives()) image.apply(offset);
      for (let from = 0, to; bytes && from < bytes.length; from = to) {
        to = from + sectorBytes - ((offset + from) % sectorBytes);
        if (survives()) image.apply(offset + from, bytes.subarray(from, to));
      }
    }
    return image.bytes;
  }
}

function pagesOf({ offset, bytes }: Change) {
  const pages: number[] = [];
  for (let page = offset - (offset % pageBytes); bytes && page < offset + bytes.length; page += pageBytes) {
    pages.push(page);
  }
  return pages;
}
