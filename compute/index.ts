export { Random, randomKey } from "./random.js";
