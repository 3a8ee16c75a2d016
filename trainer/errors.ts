export { UsageError } from "../files/index.js";
