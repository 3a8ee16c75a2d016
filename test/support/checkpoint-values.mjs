// A checkpoint's tensors, in a form that does not depend on whether servers wrote its tables, or how many did.
import { join } from "node:path";
import { openSaved } from "../../dist/checkpoint/saved.js";

/** By name, each tensor's bytes. A hash table's rows are in the order of their keys. */
export async function checkpointValues(folder) {
  const { tensors: file } = await openSaved(join(folder, "checkpoint.safetensors"), "checkpoint");
  const values = {};
  for (const [name, { dtype }] of file.tensors) values[name] = Buffer.from(await file.slice(name, dtype));
  await file.close();
  const names = Object.keys(values).sort();
  const stores = names.filter((name) => name.endsWith(".keys")).map((name) => name.slice(0, -".keys".length));
  const orders = new Map(
    stores.map((store) => {
      const keys = new BigUint64Array(values[`${store}.keys`].buffer);
      return [store, Array.from(keys.keys()).sort((a, b) => (keys[a] < keys[b] ? -1 : 1))];
    }),
  );
  const inOrder = (name) => {
    const owners = stores.filter((store) => `${name}.`.startsWith(`${store}.`));
    const order = orders.get(owners.sort((a, b) => b.length - a.length)[0]);
    if (!order || /\.(ids|best)$/.test(name)) return values[name];
    const width = values[name].length / order.length;
    return Buffer.concat(order.map((row) => values[name].subarray(row * width, (row + 1) * width)));
  };
  return Object.fromEntries(names.map((name) => [name, inOrder(name).toString("base64")]));
}
