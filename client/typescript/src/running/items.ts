/** Reads generators, streams and other iterables without blocking the process or filling it. */

import { addAbortSignal, Readable } from "node:stream";
import { ReadableStream } from "node:stream/web";
import { setImmediate as nextTurnOfEventLoop } from "node:timers/promises";
import { MAX_MESSAGE_BYTES } from "../net/channel.js";
import { UnwritableError } from "./unwritable.js";

export type Source = AsyncIterable<unknown> | Iterable<unknown>;

/** Heartbeats, cancels and other calls wait at most this long for a busy generator. */
const BUSY_MS = 10;
const MAX_ITEMS = 1_000_000;

export function isAsyncIterable(value: object): value is AsyncIterable<unknown> {
  return Symbol.asyncIterator in value;
}

/** A page's `next` may be its cursor, so only a function counts. */
export function isIterator(value: object): boolean {
  return typeof Reflect.get(value, "next") === "function";
}

/** Resolves with the iterator's return value. If `stop` aborts, closes the iterator and rejects. */
export async function forEachItem(
  source: Source,
  visit: (item: unknown) => void,
  stop: AbortSignal | undefined,
): Promise<unknown> {
  const iterator = iteratorOf(source, stop);
  let restedAt = performance.now();
  for (;;) {
    const step = await iterator.next();
    if (step.done) return step.value;
    try {
      visit(await step.value);
      // Awaiting a promise that is already settled lets no timer or socket run.
      if (performance.now() - restedAt > BUSY_MS) {
        await nextTurnOfEventLoop();
        restedAt = performance.now();
      }
      stop?.throwIfAborted();
    } catch (error) {
      await iterator.return?.();
      throw error;
    }
  }
}

function iteratorOf(source: Source, stop: AbortSignal | undefined) {
  // A stream may wait for ever for its next chunk, so a stop has to destroy it.
  if (stop && source instanceof ReadableStream) {
    source = source.pipeThrough(new TransformStream(), { signal: stop });
  } else if (stop && source instanceof Readable) {
    addAbortSignal(stop, source);
  }
  const iterator = isAsyncIterable(source)
    ? source[Symbol.asyncIterator]()
    : source[Symbol.iterator]();
  return iterator as AsyncIterator<unknown, unknown> | Iterator<unknown, unknown>;
}

/** A list that refuses to grow past what a result can hold, since an iterable may be endless. */
export class Items {
  readonly list: unknown[] = [];
  #size = 0;

  readonly add = (item: unknown): void => {
    if (typeof item === "string" || item instanceof Uint8Array) this.#size += item.length;
    if (this.list.push(item) > MAX_ITEMS || this.#size > MAX_MESSAGE_BYTES) {
      throw new UnwritableError(`it has over ${MAX_ITEMS} items or ${MAX_MESSAGE_BYTES} bytes`);
    }
  };
}

/** All that a source holds: its chunks joined if it is a stream of bytes or text, else a list. */
export async function collect(source: Source, stop: AbortSignal | undefined): Promise<unknown> {
  const items = new Items();
  await forEachItem(source, items.add, stop);
  const { list } = items;
  if (list.length === 0) return list;
  if (list.every((item) => item instanceof Uint8Array)) return Buffer.concat(list);
  const holdsChunks =
    source instanceof ReadableStream || (source instanceof Readable && !source.readableObjectMode);
  return holdsChunks && list.every((item) => typeof item === "string") ? list.join("") : list;
}
