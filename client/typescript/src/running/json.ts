/** Writes any value as JSON, also those that `JSON.stringify` turns into `{}` or `null`. */

import { types } from "node:util";
import { isNumber } from "lossless-json";
import { isError } from "../errors.js";
import { asBuffer, textOf } from "./bytes.js";
import { collect, isAsyncIterable, isIterator, Items } from "./items.js";
import { holdsSettled, isRejected } from "./settled.js";
import { UnwritableError } from "./unwritable.js";

type Fields = Record<string, unknown>;

/** Such classes keep their digits in fields that mean nothing to a reader. */
const NUMBER_CLASS = /Dec(imal)?$|Decimal|Big|Long|Int(eger|\d)|Num|^BN$/;

export interface WriteOptions {
  /** Gives the text that may stand for an exception. */
  mask: (error: unknown) => string;
  /** The signal that ends the reading of a stream, if one may. */
  stop: () => AbortSignal | undefined;
}

export function isPlainObject(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

/** Such as a page that also iterates. The fields of a class are its machinery, often with a key. */
export function isRecordWithItems(source: object): boolean {
  if (!isPlainObject(source) || isIterator(source)) return false;
  return Object.values(source).some((field) => typeof field !== "function");
}

export class JsonWriter {
  readonly #options: WriteOptions;
  /** The objects around the one that is being converted. Meeting one again is a cycle. */
  #ancestors: object[] = [];
  /** Promises and streams that were met, each of which fills in its own place. */
  readonly #pending: (() => Promise<void>)[] = [];

  /** Spares a long list from being searched again for each of its items. */
  readonly #holdsSettled = new Map<object, boolean>();

  constructor(options: WriteOptions) {
    this.#options = options;
  }

  /** A promise only if the value holds something to wait for. */
  write(value: unknown): string | Promise<string> {
    const plain = this.#convertRoot(value);
    return this.#pending.length === 0 ? JSON.stringify(plain) : this.#writeOnceRead(plain);
  }

  /** Reads no promise or stream, and writes null in their place. */
  writeNow(value: unknown): string {
    return JSON.stringify(this.#convertRoot(value));
  }

  async #writeOnceRead(plain: unknown): Promise<string> {
    while (this.#pending.length > 0)
      await Promise.all(this.#pending.splice(0).map((fill) => fill()));
    return JSON.stringify(plain);
  }

  #convertRoot(value: unknown): unknown {
    if (typeof value === "function") throw new UnwritableError("it is a function");
    return this.#convert(value) ?? null;
  }

  #convert(value: unknown): unknown {
    switch (typeof value) {
      case "bigint":
      case "symbol":
        return value.toString();
      case "number":
        return Number.isFinite(value) ? value : String(value);
      case "function":
        return undefined;
      case "object": {
        if (value === null) return null;
        if (this.#ancestors.includes(value)) throw new UnwritableError("it contains itself");
        this.#ancestors.push(value);
        const plain = this.#convertObject(value);
        this.#ancestors.pop();
        return plain;
      }
      default:
        return value;
    }
  }

  #convertObject(value: object): unknown {
    const hasOwnForm = typeof (value as Fields).toJSON === "function";
    if (!hasOwnForm) {
      if (Array.isArray(value)) return this.#convertItems(value);
      const isRecord = isPlainObject(value) && !(Symbol.iterator in value);
      if (isRecord && !isAsyncIterable(value)) return this.#convertFields(value);
    }
    // These come before `toJSON`. That of an HTTP library's error holds the request's headers.
    if (isError(value)) return this.#options.mask(value);
    if (Buffer.isBuffer(value) || types.isAnyArrayBuffer(value) || value instanceof DataView) {
      const bytes = asBuffer(value);
      return textOf(bytes) ?? { base64: bytes.toString("base64") };
    }
    if (types.isDate(value)) return Number.isNaN(value.getTime()) ? String(value) : value.toJSON();
    if (!hasOwnForm) return this.#convertInstance(value);
    const form = (value as { toJSON(key: string): unknown }).toJSON("");
    return form === value ? this.#convertFields(value) : this.#convert(form);
  }

  #convertInstance(value: object): unknown {
    if (types.isBoxedPrimitive(value)) return this.#convert(value.valueOf());
    if (types.isMap(value)) return this.#convertMap(value);
    if (types.isSet(value) || types.isTypedArray(value)) return this.#convertItems(value);
    if (types.isPromise(value)) return this.#later(() => value);
    if (value instanceof Blob) return this.#later(() => value.arrayBuffer());
    if (isAsyncIterable(value)) return this.#convertAsyncItems(value);
    if (Object.prototype.toString.call(value) === "[object Response]") {
      const { status, body } = value as Response;
      return this.#convertFields({ status, body });
    }

    const text = ownTextOf(value);
    if (text !== undefined && isNumber(text) && NUMBER_CLASS.test(classOf(value))) return text;
    const fields = Object.values(value).filter((field) => typeof field !== "function");
    if (Symbol.iterator in value) {
      const iterable = value as Iterable<unknown>;
      if (fields.length === 0 || isIterator(value)) return this.#convertItems(iterable);
      // With no field that could hold the items, they are private and would be lost.
      if (fields.every((field) => typeof field !== "object" || field === null)) {
        return { ...this.#convertFields(value), "[items]": this.#convertItems(iterable) };
      }
    }
    if (fields.length > 0) return this.#convertFields(value);
    return text ?? this.#convertGetters(value);
  }

  #convertAsyncItems(source: AsyncIterable<unknown>): unknown {
    const items = this.#later(() => collect(source, this.#options.stop()));
    return isRecordWithItems(source) ? { ...this.#convertFields(source), "[items]": items } : items;
  }

  #convertItems(source: Iterable<unknown>): unknown[] {
    if (Array.isArray(source)) return source.map((item) => this.#convert(item));
    const items = new Items();
    for (const item of source) items.add(this.#convert(item));
    return items.list;
  }

  #convertFields(value: object): Fields {
    const fields = { ...value } as Fields;
    // Anything can be thrown, so the reason need not be an `Error`.
    if (isRejected(fields) && this.#isAmongSettled()) {
      fields.reason = this.#options.mask(fields.reason);
    }
    for (const name of Object.keys(fields)) fields[name] = this.#convert(fields[name]);
    return fields;
  }

  #isAmongSettled(): boolean {
    const parent = this.#ancestors.at(-2);
    if (!parent) return false;
    const found = this.#holdsSettled.get(parent) ?? holdsSettled(parent);
    this.#holdsSettled.set(parent, found);
    return found;
  }

  /** An object where its keys allow that, and otherwise a list of pairs. */
  #convertMap(map: Map<unknown, unknown>): unknown {
    const keys = [...map.keys()];
    const areNames = keys.every((key) => ["string", "number", "bigint"].includes(typeof key));
    if (!areNames || new Set(keys.map(String)).size < map.size) return this.#convertItems(map);
    return this.#convertFields(Object.fromEntries(map) as Fields);
  }

  /** For a class that keeps all its fields private. */
  #convertGetters(value: object): unknown {
    const fields: Fields = {};
    let type: unknown = value;
    for (; type && type !== Object.prototype; type = Object.getPrototypeOf(type)) {
      for (const [name, property] of Object.entries(Object.getOwnPropertyDescriptors(type))) {
        if (property.get) fields[name] ??= (value as Fields)[name];
      }
    }
    if (Object.keys(fields).length > 0) return this.#convertFields(fields);
    const className = classOf(value);
    // Some database drivers make their rows from an empty prototype, to keep them fast.
    if (!className || className === "Object") return fields;
    return `[${className} with no readable fields]`;
  }

  #later(read: () => Promise<unknown>): object {
    const ancestors = [...this.#ancestors];
    let plain: unknown = null;
    this.#pending.push(async () => {
      const value = await read();
      this.#ancestors = ancestors;
      plain = this.#convert(value);
    });
    return { toJSON: () => plain };
  }
}

function classOf(value: object): string {
  return (value as { constructor?: { name?: string } }).constructor?.name ?? "";
}

/** What the object's own `toString` gives, if its class has one. */
function ownTextOf(value: object): string | undefined {
  const toString: unknown = Reflect.get(value, "toString");
  if (typeof toString !== "function") return undefined;
  const text = String(toString.call(value));
  return text.startsWith("[object ") ? undefined : text;
}
