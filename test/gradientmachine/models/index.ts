// The small models that between them hold every layer, activation and cost.
import { models as catalogue } from "./catalogue.js";
import { models as core } from "./core.js";
import { models as costs } from "./costs.js";
import { models as recommenders } from "./recommenders.js";
import { models as sequences } from "./sequences.js";
import { models as transformers } from "./transformers.js";

export const models = { ...core, ...catalogue, ...sequences, ...transformers, ...costs, ...recommenders };
