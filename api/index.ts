// What `import ... from "scull"` gives. Whatever is exported here must keep working.

export { UsageError } from "../files/index.js";
