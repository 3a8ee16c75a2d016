// Tells whether trainers' copies of the weights have drifted apart, without reading them.

import { createHash } from "node:crypto";
import { assign, reshape, sum, Variable } from "../../compute/index.js";
import { BLOCK_SIZE, type BlockVector } from "../../optimizers/index.js";
import { asBytes } from "../../util/index.js";

/** A digest of each block's sum. A difference that rounding hides in those shows once it has grown. */
export async function compileChecksum({ device, arenas }: BlockVector): Promise<() => Promise<string>> {
  const sums = arenas.map(({ size }) => new Variable([size / BLOCK_SIZE]));
  const program = await device.compile(
    arenas.map(({ variable }, i) => assign(sums[i], sum(reshape(variable, [sums[i].size, BLOCK_SIZE]), [1]))),
  );
  return async () => {
    await program.run();
    const hash = createHash("sha256");
    for (const variable of sums) hash.update(asBytes(await device.read(variable)));
    return hash.digest("hex");
  };
}
