import assert from "node:assert/strict";
import { test } from "node:test";
import { KINDS, startTools } from "./kinds.js";

class Decimal {
  readonly limbs = [12, 50];
  toString() {
    return this.limbs.join(".");
  }
}

class Price {
  readonly currency = "NOK";
  readonly cents = 1250;
  toString() {
    return (this.cents / 100).toFixed(2);
  }
}

class Account {
  readonly #balance = 7;
  get balance() {
    return this.#balance;
  }
}

class Page {
  readonly total = 9;
  readonly #rows = [1, 2];
  [Symbol.iterator]() {
    return this.#rows.values();
  }
}

const shared = { a: 1 };
const VALUES: Record<string, [value: () => unknown, written: unknown]> = {
  bigint: [() => 2n ** 64n, "18446744073709551616"],
  map: [() => new Map([["a", new Set([1n])]]), { a: ["1"] }],
  pairs: [
    () =>
      new Map<unknown, string>([
        [1, "a"],
        ["1", "b"],
      ]),
    [
      [1, "a"],
      ["1", "b"],
    ],
  ],
  typed: [() => [new Float64Array([0.5]), new BigInt64Array([2n])], [[0.5], ["2"]]],
  buffers: [() => [Buffer.from("hé"), Buffer.from([0, 255])], ["hé", { base64: "AP8=" }]],
  binary: [() => Buffer.from([0, 255]), { base64: "AP8=" }],
  dates: [() => [new Date(0), new Date(NaN)], ["1970-01-01T00:00:00.000Z", "Invalid Date"]],
  verdicts: [
    () => ({
      loan: { status: "rejected", reason: "late" },
      all: [{ id: 1, status: "rejected", reason: "late" }],
    }),
    {
      loan: { status: "rejected", reason: "late" },
      all: [{ id: 1, status: "rejected", reason: "late" }],
    },
  ],
  files: [() => [{ type: "image", name: "a.png" }], [{ type: "image", name: "a.png" }]],
  floats: [() => [NaN, -Infinity, undefined], ["NaN", "-Infinity", null]],
  texts: [() => [new URL("file:///a"), /a+/g], ["file:///a", "/a+/g"]],
  decimal: [() => new Decimal(), "12.50"],
  fields: [() => new Price(), { currency: "NOK", cents: 1250 }],
  getters: [() => new Account(), { balance: 7 }],
  page: [() => new Page(), { total: 9, "[items]": [1, 2] }],
  iterables: [
    () => ({ keys: new Map([[1, 2]]).keys(), query: new URLSearchParams("a=1") }),
    { keys: [1], query: [["a", "1"]] },
  ],
  promise: [() => ({ row: Promise.resolve(new Set([1])) }), { row: [1] }],
  response: [() => new Response("gone", { status: 410 }), { status: 410, body: "gone" }],
  rows: [() => [Object.assign(Object.create(null) as object, { type: "car" })], [{ type: "car" }]],
  twice: [() => [shared, shared], [shared, shared]],
  proto: [(): unknown => JSON.parse('{"__proto__":1}'), JSON.parse('{"__proto__":1}')],
  opaque: [() => ({ cache: new WeakMap() }), { cache: "[WeakMap with no readable fields]" }],
};

for (const kind of KINDS) {
  test(`ordinary values reach the model (${kind})`, async (t) => {
    const tools = Object.fromEntries(Object.entries(VALUES).map(([name, [run]]) => [name, run]));
    const { call } = await startTools(t, kind, { ...tools, file: () => Buffer.from("a,b\n") });
    for (const [name, [, written]] of Object.entries(VALUES)) {
      const { text, isError } = await call(name);
      assert.deepEqual([name, isError, text], [name, false, JSON.stringify(written)]);
    }
    assert.equal((await call("file")).text, "a,b\n");
  });

  test(`a value that cannot be written says that the tool ran (${kind})`, async (t) => {
    const cycle = new Map<string, unknown>();
    cycle.set("self", cycle);
    function* endless() {
      for (;;) yield 1;
    }
    const tools = { cycle: () => cycle, endless: () => ({ all: endless() }), code: () => endless };
    const { call } = await startTools(t, kind, tools);
    for (const name of Object.keys(tools)) {
      const { text, isError } = await call(name);
      assert.ok(isError, name);
      assert.match(
        text,
        /^The tool ran, but its result cannot be .* Any change that it made stands/,
      );
    }
  });
}
