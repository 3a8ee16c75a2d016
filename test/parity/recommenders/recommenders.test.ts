// Every example of a recommender ends with PyTorch's weights on the CPU.
import { test } from "vitest";
import { createWorkspace, expectParity, MODELS } from "./support.js";

const work = createWorkspace();

test.for(MODELS)("%s", (name) => expectParity(work, name, name));
