// Local SGD's exchange in fragments, beside the steps (Streaming DiLoCo: Douillard and others, 2025). Each fragment has
// its turn once a period. Its delta travels while the trainer goes on, and when the next fragment's turn comes, the
// trainer puts the new centre in place of the weights that it had sent.

import { add, assign, mul, type Program, sub, Variable, where } from "../../compute/index.js";
import { allBlocks, type BlockVector, HostView } from "../../optimizers/index.js";
import { type Fragment, fragmentMask } from "../pieces.js";
import type { StepAction } from "../process-group.js";
import type { BatchClock, TrainableStep } from "../updater.js";

/** Begins to exchange a fragment of the `deltas` for that of the centre at `step`, and returns a wait for that. */
export type Exchange = (
  fragment: Fragment,
  deltas: HostView,
  step: number,
  requested: StepAction,
) => () => Promise<StepAction>;

export class FragmentExchange {
  #underWay?: () => Promise<StepAction>;
  #requested: StepAction = "CONTINUE";

  /** A fragment's turn lasts `stride` steps. A delta is `share` of the way from the weights to the `centre`. */
  static async create(
    { weights, layout }: TrainableStep,
    centre: BlockVector,
    share: number,
    { count, stride }: { count: number; stride: number },
  ): Promise<FragmentExchange> {
    const { device } = weights;
    const deltas = await weights.zerosLike();
    const sent = await weights.zerosLike();
    const mask = new Variable([layout.blocks, 1]);
    await device.allocate([mask]);
    const arenas = weights.arenas.map((arena, i) => {
      const [local, central, delta, before] = [weights, centre, deltas, sent].map(
        (vector) => vector.arenas[i].variable,
      );
      return { local, central, delta, before, isChosen: allBlocks(arena).spread(mask) };
    });
    const computeDeltas = await device.compile(
      arenas.flatMap(({ local, central, delta, before }) => [
        assign(delta, mul(sub(central, local), share)),
        assign(before, local),
      ]),
    );
    const merge = await device.compile(
      arenas.map(({ local, central, before, isChosen }) =>
        assign(local, where(isChosen, add(central, sub(local, before)), local)),
      ),
    );
    const choose = (fragment: Fragment): void => device.write(mask, fragmentMask(layout.blocks, fragment));
    return new FragmentExchange(count, stride, new HostView(deltas), { choose, computeDeltas, merge });
  }

  private constructor(
    private readonly count: number,
    private readonly stride: number,
    private readonly deltas: HostView,
    private readonly programs: { choose(fragment: Fragment): void; computeDeltas: Program; merge: Program },
  ) {}

  /** Begins a fragment's turn, if one is due before this batch. None begins in a pass's last stride, since the end of a pass exchanges all weights. */
  async startBatch({ step, batch, batches }: BatchClock, exchange: Exchange): Promise<void> {
    const { count, stride, programs } = this;
    if (batch === 0 || batch % stride !== 0 || batch + stride >= batches) return;
    const fragment = { index: (batch / stride - 1) % count, count };
    programs.choose(fragment);
    await programs.computeDeltas.run();
    this.#underWay = exchange(fragment, this.deltas, step + stride, this.#requested);
  }

  /** Ends the turn that is due after this batch. Nothing is under way then, so the trainers may save or stop. */
  async finishBatch({ batch }: BatchClock, requested: StepAction): Promise<StepAction> {
    const underWay = this.#underWay;
    this.#requested = requested;
    if (!underWay || (batch + 1) % this.stride !== 0) return "CONTINUE";
    const action = await underWay();
    this.#underWay = undefined;
    // The request has been met, and is not to be made again.
    if (action === requested) this.#requested = "CONTINUE";
    await this.programs.merge.run();
    return action;
  }
}
